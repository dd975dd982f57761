"""The command's parser. Nothing here imports torch, so that ``--help`` and a bad key answer at once."""

from jsonargparse import ArgumentParser

from .. import __version__
from ._options import CheckOptions, DemoOptions, ReportOptions, StudyOptions

_COMMANDS = {"demo": DemoOptions, "study": StudyOptions, "report": ReportOptions, "check": CheckOptions}


def build_parser() -> ArgumentParser:
    description = "How much a graph neural network's predictions depend on chance, and whether its explanations hold."
    parser = ArgumentParser(prog="gnnstab", description=description, version=__version__, exit_on_error=False)
    commands = parser.add_subcommands(dest="command")
    for name, options in _COMMANDS.items():
        summary = str(options.__doc__).splitlines()[0]
        command = ArgumentParser(description=summary, exit_on_error=False, allow_abbrev=False)
        command.add_argument("--config", action="config", help="A YAML file with any of these options.")
        command.add_argument("--traceback", action="store_true", help="On an error, show where it arose.")
        command.add_class_arguments(options, as_group=False, as_positional=name in ("report", "check"))
        commands.add_subcommand(name, command, help=summary)
    return parser
