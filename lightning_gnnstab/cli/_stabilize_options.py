"""The options of ``gnnstab stabilize``."""

from dataclasses import dataclass, field
from typing import Any, Literal

from jsonargparse.typing import NonNegativeInt, PositiveInt

from ._options import ClassSpec


@dataclass
class StabilizeOptions:
    """Try the remedies for churn; write the chosen model.ckpt and report.html. The exit status is 1 if none will do.

    Args:
        out: The folder for the results. A rerun trains only what it lacks.
        model: GCN, GAT, GIN, the class path of a LightningModule, or {class_path: ..., init_args: {...}}.
        data: A built-in data set, or a LightningDataModule with all three loaders, given like --model.
        root: Where built-in data sets are kept.
        reference: The release: a checkpoint, or a folder of recorded predictions. Without it, two runs are compared.
        max_churn: The budget as a share of the items whose answer changes.
        max_mae: The budget in regression.
        min_positive_overlap: The budget as Jaccard's index of the positives.
        min_top_k_overlap: The budget in a ranking.
        max_quality_drop: Against plain retraining; by default 0.01, or in regression 3 percent of its error.
        max_models: The most models that a prediction may run.
        seeds: How many plain models make an average.
        shares: The release's share in each blend.
        weights: The distillation weights to try; [] for no students.
        distillation: Further arguments of DistillationCallback, as {drop_edges: 0.1}.
        adapter: Arguments of ModelAdapter, as {threshold: 0.2}.
        seed: The base of every seed.
        n_jobs: Processes.
        max_epochs: The most epochs for each model.
        patience: Stop a model early, and restore its best weights.
        monitor: The logged key that --patience watches in plain runs.
        mode: Which way --monitor improves.
        trainer: Further arguments of the Trainer.
        title: Of the report.
        progress: Show progress bars.
        device: Where the models are measured, such as cuda; by default on the CPU.
        hold_back: Also try holding changes back; needs --reference and a budget. If that is chosen, candidate.ckpt is
            written in place of model.ckpt, and its answers must go through gnnstab hold_back.
    """

    out: str
    model: ClassSpec
    data: ClassSpec
    root: str = "data"
    reference: str | None = None
    max_churn: float | None = None
    max_mae: float | None = None
    min_positive_overlap: float | None = None
    min_top_k_overlap: float | None = None
    max_quality_drop: float | None = None
    max_models: PositiveInt | None = None
    seeds: PositiveInt = 5
    shares: list[float] = field(default_factory=lambda: [0.5, 0.7])
    weights: list[float] = field(default_factory=lambda: [4.0, 16.0])
    distillation: dict[str, Any] = field(default_factory=dict)
    adapter: dict[str, Any] = field(default_factory=dict)
    seed: NonNegativeInt = 0
    n_jobs: int = 1
    max_epochs: PositiveInt = 100
    patience: NonNegativeInt | None = None
    monitor: str = "val_loss"
    mode: Literal["min", "max"] = "min"
    trainer: dict[str, Any] = field(default_factory=dict)
    title: str | None = None
    progress: bool = True
    device: str | None = None
    hold_back: bool = False
