"""The options of each command. jsonargparse makes the flags from the fields, and ``--help`` from the docstrings."""

from dataclasses import dataclass, field
from typing import Any, Literal

from jsonargparse.typing import NonNegativeInt, PositiveInt

ClassSpec = str | dict[str, Any]
"""A name or class path, or ``{class_path: ..., init_args: {...}}``."""


@dataclass
class DemoOptions:
    """Train a small ensemble on generated graphs; write TensorBoard logs and report.html.

    Args:
        out: The folder for the results.
        seeds: How many models to train.
        max_epochs: How long to train them.
        progress: Show progress bars.
    """

    out: str = "demo"
    seeds: PositiveInt = 6
    max_epochs: PositiveInt = 50
    progress: bool = True


@dataclass
class StudyOptions:
    """Train seeds of a model, measure them, and write the results and report.html.

    Args:
        out: The folder for the results.
        model: GCN, GAT, GIN, MoleculeGNN, a LightningModule's class path, or {class_path: ..., init_args: {...}}.
        data: A built-in data set, such as CiteSeer or BA3, a CSV file of SMILES, or a LightningDataModule, given like
            --model.
        root: Where built-in data sets are kept.
        seeds: How many models to train.
        seed: The base of every seed.
        vary: What differs between the models; 'data' needs --method separate.
        method: One shared fit, or a Trainer for each seed, which serves any module and resumes.
        n_jobs: Processes for --method separate.
        max_epochs: The most epochs for each model.
        patience: Stop a model early, and restore its best weights.
        monitor: The logged key that --patience watches.
        mode: Which way --monitor improves.
        trainer: Further arguments of the Trainer.
        checkpoints: Measure these trained models instead of training.
        reference: A checkpoint, or a folder of recorded predictions, against which to count flips.
        sweeps: Values for arguments of the model or data, as {width: [16, 64]}; null takes the paper's.
        explainers: Of saliency, integrated_gradients, occlusion, gradcam, gnnexplainer, pgexplainer, cxplain and
            refine; [] for none.
        max_explanations: How many graphs, nodes or links to explain.
        ratio: The share of units that a perturbation changes.
        top_k: Units in an explanation: a count or a share.
        adapter: Arguments of ModelAdapter, which also set the task: {task: regression}, {threshold: 0.2},
            {task: ranking, top_k: 20}, {output_index: 2} or {output: probs}.
        title: Of the report.
        class_names: For the report: the classes, labels or targets, in order.
        progress: Show progress bars.
        on: What the explanations consist of.
        perturb: Delete edges or nodes, or put in training nodes' features; by default edges for edges, else features.
        name_key: The attribute with each item's name, for the report.
        node_label_key: The attribute with each node's label, for the drawings.
        device: Where the models are measured, such as cuda; by default on the CPU.
    """

    out: str
    model: ClassSpec
    data: ClassSpec
    root: str = "data"
    seeds: PositiveInt = 10
    seed: NonNegativeInt = 0
    vary: list[Literal["init", "train", "data"]] = field(default_factory=lambda: ["init", "train"])
    method: Literal["lockstep", "separate"] = "lockstep"
    n_jobs: int = 1
    max_epochs: PositiveInt = 100
    patience: NonNegativeInt | None = None
    monitor: str = "val_loss"
    mode: Literal["min", "max"] = "min"
    trainer: dict[str, Any] = field(default_factory=dict)
    checkpoints: list[str] = field(default_factory=list)
    reference: str | None = None
    sweeps: dict[str, list[Any] | None] = field(default_factory=dict)
    explainers: list[str] = field(default_factory=lambda: ["saliency"])
    max_explanations: PositiveInt = 256
    ratio: float = 0.1
    top_k: int | float | Literal["truth"] = 0.2
    adapter: dict[str, Any] = field(default_factory=dict)
    title: str | None = None
    class_names: list[str] = field(default_factory=list)
    progress: bool = True
    on: Literal["edges", "nodes", "features", "columns"] = "edges"
    perturb: Literal["edges", "nodes", "features"] | None = None
    name_key: str | None = None
    node_label_key: str | None = None
    device: str | None = None


@dataclass
class ReportOptions:
    """Write the page from saved results, without the model.

    Args:
        dir: The folder of a study, or the --out of 'gate'.
        out: The file to write, in place of DIR/report.html.
    """

    dir: str
    out: str | None = None


@dataclass(kw_only=True)
class TableOptions:
    """How the commands that take tables read them.

    Args:
        scores: Of tables: the column with the scores, or one for each class, label or target. By default score.
        answers: Of tables without scores: the column with the decisions. By default answer.
        labels: Of tables: the column with the true answers. One side's are enough.
        time: Of tables: the column that tells the rows of one id apart.
        logits: The tables' scores are logits, and no probabilities.
        decimal: The mark before the decimals in CSV files, where they leave it open.
    """

    scores: str | list[str] | None = None
    answers: str | list[str] | None = None
    labels: str | list[str] | None = None
    time: str | None = None
    logits: bool = False
    decimal: Literal[".", ","] | None = None


@dataclass
class HistoryOptions(TableOptions):
    """Show churn and quality over a folder of releases, and the items that keep flipping.

    Args:
        dir: The folder, with a recorded folder or a CSV or Parquet file for each release.
        order: The releases to take, the oldest first, as [march, april]; or name or time. By default the time of
            recording if all have one, or else the numbers or dates in their names.
        out: The file for the page, in place of DIR/history.html.
        changed: A CSV or Parquet file for the items that changed, with their numbers of changes.
        id_key: Of tables: the column with the ids, or two columns for links. By default id.
        adapter: Of tables: arguments of ModelAdapter, as {threshold: 0.2}; by default those of the first record.
        labels: Of tables: the column with the true answers. A release without any has no quality.
    """

    dir: str
    order: str | list[str] | None = None
    out: str | None = None
    changed: str | None = None
    id_key: str | list[str] | None = None
    adapter: dict[str, Any] = field(default_factory=dict)


@dataclass
class CheckOptions:
    """Compare saved results with limits. The exit status is 1 if one is broken.

    Args:
        dir: The folder of a study.
        max_disagreement: A share, such as 0.05.
        max_negative_flips: A share; against the study's reference, or else between seeds.
        min_lift: Over random explanations, in OAR or SimOAR.
        explainer: Apply --min_lift to this one alone.
        min_positive_overlap: Jaccard's index of two seeds' positives.
        min_top_k_overlap: The share of a top-k list that two seeds have in common.
        max_mae: The mean absolute difference between two seeds.
        min_accuracy: Of the members, on average.
        min_average_precision: Of the members, on average.
        max_error: The members' mean absolute error, in regression.
        group_limits: Limits for the worst class, label or quantile, as {max_disagreement: 0.2}.
        min_group_size: Groups with fewer items are not judged.
        fail_collapsed: Fail on a collapsed member even where it would only draw a warning.
        json: A file for the verdicts as JSON.
        markdown: A file for a summary in Markdown.
    """

    dir: str
    max_disagreement: float | None = None
    max_negative_flips: float | None = None
    min_lift: float | None = None
    explainer: str | None = None
    min_positive_overlap: float | None = None
    min_top_k_overlap: float | None = None
    max_mae: float | None = None
    min_accuracy: float | None = None
    min_average_precision: float | None = None
    max_error: float | None = None
    group_limits: dict[str, float] = field(default_factory=dict)
    min_group_size: PositiveInt = 30
    fail_collapsed: bool = False
    json: str | None = None
    markdown: str | None = None
