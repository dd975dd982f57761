import calendar
import warnings
from dataclasses import fields
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

from lightning_gnnstab import study, zoo
from lightning_gnnstab.cli import main
from lightning_gnnstab.cli._classes import Builder
from lightning_gnnstab.cli._options import StudyOptions
from lightning_gnnstab.cli._parser import parse

REQUIRED = "out: o\nmodel: GIN\ndata: BA3\n"
NAMES = ["no", "yes", "010", "1e3", "1.50", "null", "~", "1:30", "2024-01-01", "Größe", "😀"]


def options(text, *flags, encoding="utf-8"):
    Path("c.yaml").write_text(text, encoding)
    return {key: value for key, value in parse(["study", "--config=c.yaml", *flags])[1].items() if key != "config"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_stay_as_typed(encoding):
    block = "class_names:\n" + "".join(f"  - {name}\n" for name in NAMES)
    found = options(f"out: 2024\nmodel: GIN\ndata: BA3\ntitle: 1.10\nmonitor: on\n{block}", encoding=encoding)
    assert [found[key] for key in ("class_names", "out", "title", "monitor")] == [NAMES, "2024", "1.10", "on"]


def test_flags_are_read_as_a_config_is():
    listed = f"[{', '.join(NAMES)}]"
    assert options(REQUIRED, "--class_names", listed, "--class_names+=[off]")["class_names"] == [*NAMES, "off"]
    assert options(REQUIRED, "--sweeps={width: [008, 016]}")["sweeps"] == {"width": [8, 16]}
    assert options(f"{REQUIRED}seed: 010\nratio: 5e-2\nvary: init") == options(
        REQUIRED, "--seed=10", "--ratio=0.05", "--vary=[init]"
    )


@pytest.mark.parametrize("value", ["", " null"])
def test_an_empty_key_counts_as_left_out(value):
    keys = [field.name for field in fields(StudyOptions)][3:]
    assert options(REQUIRED + "".join(f"{key}:{value}\n" for key in keys)) == options(f"{REQUIRED}explainers: []")


def test_empty_keys_further_in():
    found = options(f"{REQUIRED}trainer:\n  max_epochs:\n  min_epochs: null\nsweeps:\n  width:\n")
    assert (found["trainer"], found["sweeps"]) == ({"min_epochs": None}, {"width": None})
    with pytest.warns(UserWarning, match="`model.init_args.lr` is ignored: it is empty"):
        found = options("out: o\ndata: BA3\nmodel:\n  class_path: GIN\n  init_args:\n    lr:\n")
    assert found["model"] == {"class_path": "GIN", "init_args": {}}
    assert options("# nothing yet", "--out=o", "--model=GIN", "--data=BA3") == options(REQUIRED)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (b"seeds: 2\nseeds: 3", "`seeds` twice, in lines 4 and 5"),
        (b"trainer: {max_steps:3}", "space after the colon"),
        (b"root: ~", "Write `~/`"),
        ("title: Größe".encode("cp1252"), "save it as UTF-8"),
        ("seeds:\N{NO-BREAK SPACE}2\nseed: 1".encode(), "no-break space"),
        ("trainer:\n\N{NO-BREAK SPACE} max_steps: 1".encode(), "no-break space"),
    ],
)
def test_what_yaml_would_misread_is_named(line, named, capsys):
    Path("c.yaml").write_bytes(REQUIRED.encode() + line)
    assert main(["study", "--config=c.yaml"]) == 2 and named in capsys.readouterr().err


def test_a_tilde_is_the_home_folder_in_every_path(real_data, tmp_path, monkeypatch, no_pages):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "sets").symlink_to(real_data)
    for name in "ab":
        torch.save(zoo.GCN(1433, 7).state_dict(), home / f"{name}.pt")
    paths = "out: ~/o\nroot: ~/sets\ncheckpoints: [~/a.pt, ~/b.pt]\nreference: ~/a.pt\n"
    (home / "c.yaml").write_text(f"model: GCN\ndata: Cora\nexplainers:\n{paths}")
    assert main(["study", "--config=~/c.yaml", "--traceback"]) == main(["check", "~/o", "--max_disagreement=1"]) == 0
    assert study.load_result(home / "o").flips and not Path("~").exists()
    built = Builder(Untyped, {"root": "~/sets", "size": None, "extra": ["~/a.pt", "~5"]}, "data")()
    assert (built.root, built.extra) == (str(home / "sets"), [str(home / "a.pt"), "~5"])


class Untyped:
    def __init__(self, root, size: int | None, extra=None):
        self.root, self.extra = root, extra


def test_nothing_deprecated_of_jsonargparse_is_used(monkeypatch):
    monkeypatch.setenv("JSONARGPARSE_DEPRECATION_WARNINGS", "all")
    nested = {"class_path": "calendar.Calendar", "init_args": {"firstweekday": 3}}
    stopping = {"class_path": "EarlyStopping", "init_args": {"monitor": "m"}}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        options(REQUIRED)
        built = Builder(Untyped, {"root": nested, "size": 1, "extra": nested}, "data")()
        trainer = Builder(Trainer, {"callbacks": [stopping]}, "trainer").build_arguments()
    assert [str(each.message) for each in caught if "Jsonargparse" in each.category.__name__] == []
    assert isinstance(built.root, calendar.Calendar) and built.extra.firstweekday == 3
    assert trainer["callbacks"][0].monitor == "m"
