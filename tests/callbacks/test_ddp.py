import json
from pathlib import Path

import pytest
from support.processes import run_script


def test_two_processes_log_what_one_logs(tmp_path):
    for devices in (1, 2):
        run_script(Path(__file__).parents[1] / "support" / "ddp_scenarios.py", devices, tmp_path)
    alone, first, second = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("1-0", "2-0", "2-1"))
    assert alone["ensemble"]["epochs"] < 30
    for scenario, expected in alone.items():
        ours = [key for key in expected if not key.startswith("member_")]  # members log without `sync_dist`
        assert ours and {k: first[scenario][k] for k in ours} == pytest.approx({k: expected[k] for k in ours}, abs=1e-4)
        assert [second[scenario][key] for key in ours] == [first[scenario][key] for key in ours], scenario
