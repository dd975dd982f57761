"""The command's parser. Nothing here imports torch, so that ``--help`` and a bad key answer at once."""

import os
import sys
from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from .. import __version__
from .._files import expanded
from ._config import as_yaml, read_config, with_texts_quoted
from ._molecule_options import MoleculeOptions
from ._options import CheckOptions, DemoOptions, HistoryOptions, ReportOptions, StudyOptions
from ._release_options import GateOptions, HoldBackOptions, RecordOptions
from ._stabilize_options import StabilizeOptions

_COMMANDS = {
    "demo": DemoOptions,
    "study": StudyOptions,
    "molecules": MoleculeOptions,
    "report": ReportOptions,
    "check": CheckOptions,
    "record": RecordOptions,
    "gate": GateOptions,
    "hold_back": HoldBackOptions,
    "history": HistoryOptions,
    "stabilize": StabilizeOptions,
}


class _CommandParser(ArgumentParser):
    """``--config`` comes to these two methods. jsonargparse itself would read a file in the locale's encoding."""

    def parse_path(self, path: Any, *args: Any, **kwargs: Any) -> Namespace:
        content = sys.stdin.buffer.read() if os.fspath(path) == "-" else expanded(path).read_bytes()
        return self.parse_string(content, **kwargs)

    def parse_string(self, content: Any, *args: Any, **kwargs: Any) -> Namespace:
        return super().parse_string(as_yaml(read_config(content)), *args, **kwargs)


def build_parser() -> ArgumentParser:
    description = "How much a graph neural network's predictions depend on chance, and whether its explanations hold."
    parser = ArgumentParser(
        prog="gnnstab", description=description, version=__version__, exit_on_error=False, allow_abbrev=True
    )
    commands = parser.add_subcommands(dest="command")
    for name, options in _COMMANDS.items():
        summary = str(options.__doc__).splitlines()[0]
        command = _CommandParser(description=summary, exit_on_error=False, allow_abbrev=False)
        command.add_argument("--config", action="config", help="A YAML file with any of these options.")
        command.add_argument("--traceback", action="store_true", help="On an error, show where it arose.")
        command.add_class_arguments(
            options,
            as_group=False,
            as_positional=name in ("report", "check", "gate", "hold_back", "history", "molecules"),
        )
        commands.add_subcommand(name, command, help=summary)
    return parser


def parse(argv: Sequence[str] | None) -> tuple[str, Namespace]:
    """The command and its options. jsonargparse lets any option be ``null``, which here means its default."""
    parsed = build_parser().parse_args(with_texts_quoted(sys.argv[1:] if argv is None else argv))
    options = parsed[parsed.command]
    for field in fields(_COMMANDS[parsed.command]):
        if options[field.name] is None:
            options[field.name] = field.default if field.default_factory is MISSING else field.default_factory()
    return parsed.command, options
