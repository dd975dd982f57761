"""Records, comparisons and their limits as release ba61f94 gave them. The record is never regenerated."""

import pytest

from lightning_gnnstab import core, stability, study
from release import inputs
from release.ba61f94 import shown
from release.ba61f94.tasks import TASKS, Recommender, Shop, checkpoint, films
from release.pins import Pins

pins = Pins("ba61f94/releases")
OF_CLASSES = {"max_churn": 0.21, "max_negative_flips": 0.01, "min_accuracy": 0.11, "max_quality_drop": 0.03}
OF_POSITIVES = {"min_positive_overlap": 0.71, "max_lost_positives": 0.13, "min_average_precision": 0.31}
LIMITS = {
    "classes": OF_CLASSES | {"group_limits": {"max_churn": 0.01}, "min_group_size": 3},
    "nodes": OF_CLASSES,
    "threshold": OF_POSITIVES | {"max_quality_drop": 0.03},
    "multilabel": OF_POSITIVES | {"max_churn": 0.21},
    "column": OF_POSITIVES,
    "regression": {"max_mae": 0.1, "max_error": 3.0, "max_quality_drop": 0.03},
    "tolerance": {"max_mae": 1.0, "max_churn": 0.21, "max_negative_flips": 0.01},
    "links": OF_POSITIVES,
    "ranking": {"min_top_k_overlap": 0.31, "max_lost_positives": 0.13},
    "candidates": {"min_top_k_overlap": 0.91},
}


def record(task, seeds, month=0, id_key="name"):
    return study.record_predictions(task.models(*seeds), task.data(month), id_key=id_key, adapter=task.adapter)


def a_record(name):
    found = record(TASKS[name], [0], id_key="number")
    fields = {key: value for key, value in vars(found).items() if key != "outputs" and not key.startswith("_")}
    return fields | {"shape": found.outputs.shape, "outputs": found.outputs[0, :3], "frame": found.to_frame().head(14)}


def a_month_later(name):
    task = TASKS[name]
    options = {"groups": "region", "retrainings": record(task, [2, 3, 4])}
    adapter = task.adapter if name in ("column", "links", "candidates") else None  # otherwise, as it was recorded
    change = study.compare_release(task.model(1), record(task, [0]), task.data(1), adapter=adapter, **options)
    verdicts = study.check_release(change, within_seed_noise=True, min_items=5, min_matched=0.3, **LIMITS[name])
    found = shown.whole_change(change) | {"verdicts": shown.verdicts(verdicts)}
    return found | {"frame": found["frame"].head(14), "changed": found["changed"].head(14)}


def sides(name):
    task = TASKS[name]

    def live(candidate, reference, **options):
        return study.compare_release(candidate, reference, task.data(), id_key="name", adapter=task.adapter, **options)

    new, ensemble = task.model(1), stability.EnsembleModule.from_members(task.models(0, 2))
    changes = {
        "module": live(new, task.model(0)),
        "checkpoint": live(new, checkpoint(task.model(0))),
        "average": live(new, ensemble),
        "pairs": live(new, task.models(0, 2), ensemble="pairs"),
        "recorded pairs": live(new, record(task, [0, 2]), ensemble="pairs"),
        "candidate ensemble": live(ensemble, new),
        "two records": study.compare_release(record(task, [1], 1, "number"), record(task, [0], 0, "number")),
    }
    return {form: change.summary for form, change in changes.items()}


for name in TASKS:
    pins.add(f"record/{name}", a_record, name)
    pins.add(f"a month later/{name}", a_month_later, name)
for name in ("classes", "threshold", "multilabel", "tolerance", "ranking"):
    pins.add(f"sides/{name}", sides, name)


@pins.case
def folders_and_data_modules():
    task = TASKS["nodes"]
    study.save_result(study.record_predictions(task.model(), Shop("nodes"), id_key="name", stage="val"), "march")
    retrainings = [task.model(2), checkpoint(task.model(3))]
    change = study.compare_release(task.model(1), "march", Shop("nodes", 1), retrainings=retrainings)
    table = change.summary.to_frame()
    table.loc[list(change.summary.quality)[:2], ["low", "high"]] = float("nan")  # they were empty, and now are filled
    return [shown.change(change), change.seed_noise, table]


@pins.case
def another_threshold():
    task = TASKS["threshold"]
    adapter = core.ModelAdapter(threshold=0.6)
    change = study.compare_release(task.model(), record(task, [0]), task.data(), adapter=adapter)
    return [change.summary, change.decision, change.reference_decision]


@pins.case
def without_ids_or_labels():
    task = TASKS["nodes"]
    old, graph = study.record_predictions(task.models(0, 2), task.data()), task.data()
    del graph.y
    with pytest.warns(UserWarning):
        return [old.to_frame(), shown.change(study.compare_release(task.model(1), old, graph))]


@pins.case
def some_labels_missing():
    task = TASKS["nodes"]
    graph = task.data(1)
    graph.y[::3] = -100
    return shown.change(study.compare_release(task.model(1), record(task, [0]), graph))


@pins.case
def two_node_types():
    old, new = (inputs.seeded(Recommender(), seed, noise=0.6) for seed in (0, 1))
    recorded = study.record_predictions(old, films(), id_key={"user": "number", "film": "title"})
    change = study.compare_release(new, recorded, films())
    return [change.summary, change.to_frame()]


@pins.case
def candidates_that_fail_whatever_the_limits():
    task = TASKS["classes"]
    old, collapsed = record(task, [0]), task.model(1)
    collapsed.head.bias.data[0] = 100
    changes = [study.compare_release(new, old, task.data(1)[:9]) for new in (task.model(1), collapsed)]
    return [shown.verdicts(study.check_release(change, max_churn=1)) for change in changes]


SWEPT = ["sides/threshold", "sides/multilabel", "sides/ranking"]


@pytest.mark.parametrize("name", pins.names(SWEPT))
def test_a_comparison_keeps_its_values(name):
    pins.check(name)
