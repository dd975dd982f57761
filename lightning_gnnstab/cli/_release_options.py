"""The options of ``gnnstab record``, ``gate`` and ``hold_back``."""

from dataclasses import dataclass, field
from typing import Any, Literal

from jsonargparse.typing import PositiveInt

from ._options import ClassSpec, TableOptions


@dataclass
class RecordOptions:
    """Store what a trained model answers, by the items' ids, as the release for 'gate'.

    Args:
        out: The folder for the predictions, or a CSV or Parquet file.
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
        groups: Attributes of the items to keep, for --groups of 'gate'.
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
    groups: str | list[str] = field(default_factory=list)


@dataclass
class GateOptions(TableOptions):
    """Compare a candidate with a recorded release. The exit status is 1 if it breaks a limit or is unsound.

    Args:
        dir: The folder of the recorded release, or a CSV or Parquet file with its answers.
        model: The candidate: GCN, GAT, GIN, a class path, or {class_path: ..., init_args: {...}}.
        checkpoints: Its weights; a list counts as their average.
        data: A built-in data set, or a LightningDataModule, given like --model.
        candidate: Its recorded folder or its table, in place of --model, --checkpoints and --data.
        root: Where built-in data sets are kept.
        id_key: The attribute or column with the ids, or two columns for links; by default the recorded one, or id.
        stage: The split; by default the recorded one.
        adapter: Arguments of ModelAdapter; the task, threshold, tolerance and top_k default to the recorded ones.
        groups: Attributes or columns that divide the items into groups, for --group_limits.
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
        out: A folder for the whole comparison, which load_result opens, and for its page.
        allow_relabelled: Do not fail if the items' labels have changed wholesale since the release was recorded.
        device: Where the models are measured, such as cuda; by default on the CPU.
        draws: Of a loader that samples, how many passes to average; by default as many as were recorded.
        reference_model: The release's weights, of the class --model, or its answers on today's data. For the causes.
        weights_limits: Any of the limits on what the weights change alone, as {max_churn: 0.02}.
        all_items: Judge the unlabelled items too, wherever a limit needs no labels.
    """

    dir: str
    model: ClassSpec | None = None
    checkpoints: str | list[str] = field(default_factory=list)
    data: ClassSpec | None = None
    candidate: str | None = None
    root: str = "data"
    id_key: str | list[str] | dict[str, str] | None = None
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
    reference_model: str | list[str] = field(default_factory=list)
    weights_limits: dict[str, float] = field(default_factory=dict)
    all_items: bool = False


@dataclass
class HoldBackOptions(TableOptions):
    """Serve a release's answers in place of a candidate's weakest changes, so that they keep one budget.

    Args:
        dir: What is being served: its recorded folder, or a CSV or Parquet file.
        out: The CSV or Parquet file for the answers to serve, or a folder. It is the next release's DIR.
        candidate: Its recorded folder or its table, in place of --model, --checkpoints and --data.
        model: The candidate: GCN, GAT, GIN, a class path, or {class_path: ..., init_args: {...}}.
        checkpoints: Its weights; a list counts as their average.
        data: A built-in data set, or a LightningDataModule, given like --model.
        max_churn: The budget as the share of items whose answer changes.
        min_positive_overlap: The budget as Jaccard's index of the two sets of positives.
        max_mae: The budget in regression, as the mean absolute difference.
        min_top_k_overlap: The budget in a ranking, as the share of a list that stays.
        max_releases: For how many releases in a row one item may be held.
        hold_new_positives: If false, an item that the candidate newly calls positive, or lists, is never held.
        root: Where built-in data sets are kept.
        id_key: The attribute or column with the ids, or two columns for links; by default the recorded one, or id.
        stage: The split; by default the recorded one.
        adapter: Arguments of ModelAdapter; the task, threshold, tolerance and top_k default to the recorded ones.
        groups: Columns of the candidate's table that are written beside the answers.
        overwrite: Replace what --out holds.
        device: Where the models are measured, such as cuda; by default on the CPU.
        draws: Of a loader that samples, how many passes to average; by default as many as were recorded.
    """

    dir: str
    out: str | None = None
    candidate: str | None = None
    model: ClassSpec | None = None
    checkpoints: str | list[str] = field(default_factory=list)
    data: ClassSpec | None = None
    max_churn: float | None = None
    min_positive_overlap: float | None = None
    max_mae: float | None = None
    min_top_k_overlap: float | None = None
    max_releases: PositiveInt = 3
    hold_new_positives: bool = True
    root: str = "data"
    id_key: str | list[str] | dict[str, str] | None = None
    stage: Literal["train", "val", "test"] | None = None
    adapter: dict[str, Any] = field(default_factory=dict)
    groups: str | list[str] = field(default_factory=list)
    overwrite: bool = False
    device: str | None = None
    draws: PositiveInt | None = None
