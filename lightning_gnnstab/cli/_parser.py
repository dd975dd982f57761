"""The command's arguments. Nothing here imports torch, so that ``--help`` and a bad key answer at once."""

from typing import Any, Literal

from jsonargparse import ArgumentParser
from jsonargparse.typing import NonNegativeInt, PositiveInt

from .. import __version__

Spec = str | dict[str, Any]


def _command(description: str) -> ArgumentParser:
    parser = ArgumentParser(description=description, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config", help="A YAML file with any of these options.")
    parser.add_argument("--traceback", action="store_true", help="On an error, show where it arose.")
    return parser


def _demo() -> ArgumentParser:
    parser = _command("Train a small ensemble on generated graphs; write TensorBoard logs and report.html.")
    parser.add_argument("--out", type=str, default="demo", help="The folder for the results.")
    parser.add_argument("--seeds", type=PositiveInt, default=6, help="How many models to train.")
    parser.add_argument("--max_epochs", type=PositiveInt, default=50, help="How long to train them.")
    parser.add_argument("--progress", type=bool, default=True, help="Show progress bars.")
    return parser


def _study() -> ArgumentParser:
    parser = _command("Train seeds of a model, measure them, and write the results and report.html.")
    add = parser.add_argument
    add("--out", type=str, required=True, help="The folder for the results.")
    add(
        "--model",
        type=Spec,
        required=True,
        help="GCN, GAT, GIN, the class path of a LightningModule, or {class_path: ..., init_args: {...}}.",
    )
    add(
        "--data",
        type=Spec,
        required=True,
        help="A built-in data set, such as CiteSeer or BA3, or a LightningDataModule, given like --model.",
    )
    add("--root", type=str, default="data", help="Where built-in data sets are kept.")
    add("--seeds", type=PositiveInt, default=10, help="How many models to train.")
    add("--seed", type=NonNegativeInt, default=0, help="The base of every seed.")
    add(
        "--vary",
        type=list[Literal["init", "train", "data"]],
        default=["init", "train"],
        help="What differs between the models; 'data' needs --method separate.",
    )
    add(
        "--method",
        type=Literal["lockstep", "separate"],
        default="lockstep",
        help="One shared fit, or a Trainer for each seed, which serves any module and resumes.",
    )
    add("--n_jobs", type=int, default=1, help="Processes for --method separate.")
    add("--max_epochs", type=PositiveInt, default=100, help="The most epochs for each model.")
    add("--patience", type=NonNegativeInt | None, help="Stop a model early, and restore its best weights.")
    add("--monitor", type=str, default="val_loss", help="The logged key that --patience watches.")
    add("--mode", type=Literal["min", "max"], default="min", help="Which way --monitor improves.")
    add("--trainer", type=dict[str, Any], default={}, help="Further arguments of the Trainer.")
    add("--checkpoints", type=list[str], default=[], help="Measure these trained models instead of training.")
    add("--reference", type=str | None, help="A checkpoint of the model against which to count flips.")
    add(
        "--sweeps",
        type=dict[str, list[Any] | None],
        default={},
        help="Values for arguments of the model or data, as {width: [16, 64]}; null takes the paper's.",
    )
    add(
        "--explainers",
        type=list[str],
        default=["saliency"],
        help="Of saliency, gradcam, gnnexplainer, pgexplainer, cxplain and refine; [] for none.",
    )
    add("--max_explanations", type=PositiveInt, default=256, help="How many graphs or nodes to explain.")
    add("--ratio", type=float, default=0.1, help="The share of edges that a perturbation deletes.")
    add(
        "--top_k", type=int | float | Literal["truth"], default=0.2, help="Edges in an explanation: a count or a share."
    )
    add("--adapter", type=dict[str, Any], default={}, help="Arguments of ModelAdapter, as {output: probs}.")
    add("--title", type=str | None, help="Of the report.")
    add("--class_names", type=list[Any], default=[], help="For the report.")
    add("--progress", type=bool, default=True, help="Show progress bars.")
    return parser


def _report() -> ArgumentParser:
    parser = _command("Write the page from saved results, without the model.")
    parser.add_argument("dir", type=str, help="The folder of a study.")
    parser.add_argument("--out", type=str | None, help="The file to write, in place of DIR/report.html.")
    return parser


def _check() -> ArgumentParser:
    parser = _command("Compare saved results with limits. The exit status is 1 if one is broken.")
    parser.add_argument("dir", type=str, help="The folder of a study.")
    parser.add_argument("--max_disagreement", type=float | None, help="A share, such as 0.05.")
    parser.add_argument(
        "--max_negative_flips", type=float | None, help="A share; against the study's reference, or else between seeds."
    )
    parser.add_argument("--min_lift", type=float | None, help="Over random explanations, in OAR or SimOAR.")
    parser.add_argument("--explainer", type=str | None, help="Apply --min_lift to this one alone.")
    return parser


def build_parser() -> ArgumentParser:
    description = "How much a graph neural network's predictions depend on chance, and whether its explanations hold."
    parser = ArgumentParser(prog="gnnstab", description=description, version=__version__, exit_on_error=False)
    commands = parser.add_subcommands(dest="command")
    for name, build in (("demo", _demo), ("study", _study), ("report", _report), ("check", _check)):
        command = build()
        commands.add_subcommand(name, command, help=command.description)
    return parser
