import json
import runpy
import sys
from pathlib import Path

import pytest
from support.processes import run_script
from support.sweeps import swept
from support.vgae import short_vgae


@pytest.mark.parametrize("parts", [["tasks", "metrics"], swept(["loaders", "training"])], ids="+".join)
@short_vgae()
def test_two_processes_log_what_one_logs(parts, tmp_path, monkeypatch):
    script = str(Path(__file__).parents[1] / "support" / "ddp_scenarios.py")
    monkeypatch.setattr(sys, "argv", [script, "1", str(tmp_path), *parts])
    runpy.run_path(script)
    run_script("-m", "support.ranks", 2, script, 2, tmp_path, *parts)
    alone, first, second = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("1-0", "2-0", "2-1"))
    assert "training" not in parts or alone["ensemble"]["epochs"] < 30
    for scenario, expected in alone.items():
        ours = [key for key in expected if not key.startswith("member_")]  # members log without `sync_dist`
        assert ours and {k: first[scenario][k] for k in ours} == pytest.approx({k: expected[k] for k in ours}, abs=1e-4)
        assert [second[scenario][key] for key in ours] == [first[scenario][key] for key in ours], scenario
