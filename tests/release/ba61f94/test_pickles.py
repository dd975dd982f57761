"""Objects that release ba61f94 pickled still load and work. Neither the pickles nor the record is ever regenerated.

Each Metric had seen one batch, and no callback had run.
"""

import pickle
import zipfile
from dataclasses import replace

import pytest

from lightning_gnnstab import callbacks, core, explanation, report, stability, study, training, zoo
from release import inputs
from release.ba61f94 import shown
from release.ba61f94.tasks import TASKS
from release.ba61f94.test_measures import outputs
from release.ba61f94.test_molecules import answers, described
from release.pins import STORED, TRAINED, Pins, plain

pins = Pins("ba61f94/pickles")
CLASSES = TASKS["classes"]


def unpickled(name):
    with zipfile.ZipFile(STORED / "v3" / "objects.zip") as objects:
        return pickle.loads(objects.read(f"{name}.pickle"))


def use_adapter(adapter):
    task = TASKS["threshold"]
    return [replace(adapter), study.compare_release(*task.models(1, 0), task.data(), adapter=adapter).summary]


def use_record(record):
    study.save_result(record, "saved")
    assert plain(study.load_result("saved")) == plain(record)
    return [record, record.to_frame(), study.compare_release(CLASSES.model(1), record, CLASSES.data(1)).summary]


def use_comparison(change):
    return [shown.whole_change(change), shown.verdicts(study.check_release(change, max_churn=0.01))]


def use_study(result):
    assert report.findings(result)
    return [shown.stability(result.stability), result.flips, result.item_names, result.correlations()]


def use_module(module):
    trainer = inputs.trainer()
    trainer.validate(module, inputs.loader(4), verbose=False)
    batch = inputs.batch(2)
    return [trainer.callback_metrics, module(batch.x, batch.edge_index, batch.batch)]


def use_callback(callback):
    trainer = inputs.trainer(callback)
    trainer.fit(CLASSES.model(), CLASSES.loader(), CLASSES.loader(1))
    return trainer.callback_metrics


def use_explainer(explainer):
    return explanation.explain(inputs.model(), inputs.batch(1), explainer)


def use_donors(donors):
    batch = inputs.batch(2)
    mask = inputs.uniform(11, batch.num_nodes)
    return explanation.score_explanations(inputs.model(), batch, node_mask=mask, donors=donors, num_samples=4).score


def batch_for(metric, rows):
    logits, signal = outputs()
    logits, signal, batch = logits[:, rows], signal[rows], inputs.batch(2)
    probs, classes = logits.softmax(-1), signal.argmax(1)
    return {
        stability.StabilityMetrics: (probs, classes),
        stability.Disagreement: (probs,),
        stability.FlipMetrics: (*probs[:2], classes),
        stability.PositiveOverlap: (logits[..., :1].sigmoid(),),
        stability.TopKOverlap: (logits[..., 0], classes),
        stability.RegressionMetrics: (logits, signal),
        stability.RegressionFlipMetrics: (*logits[:2], signal),
        stability.LinearCKA: (logits,),
        explanation.SimOARMetric: (inputs.model(rows.start), batch, inputs.importances(batch)),
    }[type(metric)]


def use_metric(metric):
    metric.update(*batch_for(metric, slice(11, 30)))
    return metric.compute()


USES = {
    core.ModelAdapter: use_adapter,
    stability.Decision: plain,
    stability.RecordedPredictions: use_record,
    stability.StabilityResult: shown.stability,
    stability.StabilitySummary: lambda summary: summary.to_frame(),
    stability.Item: plain,
    stability.Group: lambda group: shown.groups([group]),
    stability.EnsembleSize: plain,
    study.ReleaseComparison: use_comparison,
    study.ChangeSummary: lambda summary: [summary, summary["churn"]],
    study.SeedNoise: plain,
    study.Verdict: plain,
    study.StabilityDifference: lambda difference: [difference.steadier, difference.to_frame()],
    study.Stabilization: shown.remedies,
    study.Remedy: plain,
    study.Correlation: plain,
    study.StudyResult: use_study,
    study.SweepResult: lambda swept: [swept, swept.measure],
    explanation.ExplainerTable: lambda table: [shown.table(table), table.drawings["saliency"][0]],
    explanation.ExplanationAgreement: plain,
    explanation.Consensus: plain,
    explanation.ScoreOptions: plain,
    explanation.Donors: use_donors,
    zoo.MoleculeTable: described,
    zoo.MoleculeDataModule: lambda data: [data.model_arguments, next(iter(data.test_dataloader())).smiles],
    zoo.MoleculeGNN: lambda model: answers(model, unpickled("MoleculeTable").graphs),
}
USES |= dict.fromkeys([stability.Average, training.SupervisedModule, training.EnsembleModule], use_module)
USES |= dict.fromkeys([explanation.IntegratedGradients, explanation.Occlusion, explanation.GNNExplainer], use_explainer)
USES |= {
    getattr(callbacks, f"{name}Callback"): use_callback for name in ("Churn", "Disagreement", "Distillation", "OAR")
}
METRICS = ("StabilityMetrics", "Disagreement", "FlipMetrics", "PositiveOverlap", "TopKOverlap", "RegressionMetrics")
USES |= {getattr(stability, name): use_metric for name in (*METRICS, "RegressionFlipMetrics", "LinearCKA")}
USES[explanation.SimOARMetric] = use_metric


def used(cls):
    loaded = unpickled(cls.__name__)
    assert isinstance(loaded, cls) and isinstance(pickle.loads(pickle.dumps(loaded)), cls)
    return USES[cls](loaded)


for cls in USES:
    pins.add(cls.__name__, used, cls, tolerance=TRAINED)


@pytest.mark.parametrize("name", pins.cases)
def test_a_pickled_object_works(name):
    pins.check(name)
