"""The options of ``gnnstab record`` and ``gnnstab gate``."""

from dataclasses import dataclass, field
from typing import Any, Literal

from jsonargparse.typing import PositiveInt

from ._options import ClassSpec


@dataclass
class RecordOptions:
    """Store what a trained model answers, by the items' ids, as the release for 'gate'.

    Args:
        out: The folder for the predictions.
        model: GCN, GAT, GIN, the class path of a LightningModule, or {class_path: ..., init_args: {...}}.
        checkpoints: Its weights; a list for an ensemble, or for retrainings.
        data: A built-in data set, or a LightningDataModule, given like --model.
        root: Where built-in data sets are kept.
        id_key: The attribute with the ids, or one for each node type, as {user: user_id, film: title}.
        stage: The split; by default the test split, or else the validation split.
        adapter: Arguments of ModelAdapter, as {threshold: 0.2}.
        overwrite: Replace a result that the folder holds.
        device: Where the models are measured, such as cuda; by default on the CPU.
        draws: Of a loader that samples, how many passes to average.
    """

    out: str
    model: ClassSpec
    checkpoints: str | list[str]
    data: ClassSpec
    root: str = "data"
    id_key: str | dict[str, str] | None = None
    stage: Literal["train", "val", "test"] | None = None
    adapter: dict[str, Any] = field(default_factory=dict)
    overwrite: bool = False
    device: str | None = None
    draws: PositiveInt = 1


@dataclass
class GateOptions:
    """Compare a candidate with a recorded release. The exit status is 1 if it breaks a limit or is unsound.

    Args:
        dir: The folder of the recorded release.
        model: The candidate: GCN, GAT, GIN, a class path, or {class_path: ..., init_args: {...}}.
        checkpoints: Its weights; a list counts as their average.
        data: A built-in data set, or a LightningDataModule, given like --model.
        candidate: The folder of its recorded predictions, in place of --model, --checkpoints and --data.
        root: Where built-in data sets are kept.
        id_key: The attribute with the ids; by default the recorded one.
        stage: The split; by default the recorded one.
        adapter: Arguments of ModelAdapter; the task, threshold, tolerance and top_k default to the recorded ones.
        groups: Attributes that divide the items into groups, for --group_limits.
        retrainings: Folders with the recorded predictions of the old recipe under other seeds.
        ensemble: Compare with the average of a recorded ensemble, or with each member.
        max_churn: The share of items whose answer changes.
        max_negative_flips: The share of items that go from right to wrong.
        max_lost_positives: The share of the release's true positives that the candidate misses.
        min_positive_overlap: Jaccard's index of the two sets of positives.
        min_top_k_overlap: The share of a top-k list that stays.
        max_mae: The mean absolute difference from the release, in regression.
        min_accuracy: Of the candidate.
        min_average_precision: Of the candidate.
        max_error: The candidate's mean absolute error, in regression.
        max_quality_drop: Against the release: in average precision if the task has that, else accuracy or error.
        group_limits: Any of these limits for the worst group, as {max_churn: 0.2}.
        min_group_size: Groups with fewer items are not judged.
        within_seed_noise: Fail if the change exceeds that of the --retrainings.
        min_matched: The share of the release's items that must be found again.
        min_items: The fewest items that may be compared.
        json: A file for the verdicts and measures as JSON.
        markdown: A file for a summary in Markdown.
        changed: A file for the changed items as CSV.
        out: A folder for the whole comparison, which load_result opens.
        allow_relabelled: Do not fail if the items' labels have changed wholesale since the release was recorded.
        device: Where the models are measured, such as cuda; by default on the CPU.
        draws: Of a loader that samples, how many passes to average; by default as many as were recorded.
    """

    dir: str
    model: ClassSpec | None = None
    checkpoints: str | list[str] = field(default_factory=list)
    data: ClassSpec | None = None
    candidate: str | None = None
    root: str = "data"
    id_key: str | dict[str, str] | None = None
    stage: Literal["train", "val", "test"] | None = None
    adapter: dict[str, Any] = field(default_factory=dict)
    groups: str | list[str] = field(default_factory=list)
    retrainings: str | list[str] = field(default_factory=list)
    ensemble: Literal["average", "pairs"] = "average"
    max_churn: float | None = None
    max_negative_flips: float | None = None
    max_lost_positives: float | None = None
    min_positive_overlap: float | None = None
    min_top_k_overlap: float | None = None
    max_mae: float | None = None
    min_accuracy: float | None = None
    min_average_precision: float | None = None
    max_error: float | None = None
    max_quality_drop: float | None = None
    group_limits: dict[str, float] = field(default_factory=dict)
    min_group_size: PositiveInt = 30
    within_seed_noise: bool = False
    min_matched: float = 0.8
    min_items: PositiveInt = 30
    json: str | None = None
    markdown: str | None = None
    changed: str | None = None
    out: str | None = None
    allow_relabelled: bool = False
    device: str | None = None
    draws: PositiveInt | None = None
