import base64
import json
import math
import re
from dataclasses import fields, is_dataclass, replace
from functools import partial
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import torch
from scipy.stats import spearmanr
from support.graphs import graphs, node_graph
from support.models import GraphNet, NodeNet, make_trainer

import lightning_gnnstab as gs
from lightning_gnnstab import explanation, report, stability, study, zoo

HOSTILE = '<script>alert("x")</script> $\\frac{ & {{ 7*7 }} 图'


@pytest.fixture(scope="module")
def result():
    torch.manual_seed(0)
    members, data = [GraphNet() for _ in range(4)], zoo.GraphDataModule(graphs(30))
    names = {
        "title": HOSTILE,
        "class_names": [HOSTILE, "b", "c"],
        "explainers": {HOSTILE: "saliency", "cam": "gradcam"},
    }
    found = study.examine(members, graphs(40), train_graphs=graphs(9), reference=GraphNet(), **names)
    swept = study.sweep(GraphNet, data, "lr", [0.001, 0.1], num_members=3, max_epochs=1, progress=False)
    return replace(found, sweeps=[replace(swept, name=HOSTILE)])


def same(first, second):
    if is_dataclass(first):
        return type(first) is type(second) and all(
            same(getattr(first, f.name), getattr(second, f.name)) for f in fields(first)
        )
    if isinstance(first, dict | list):
        return len(first) == len(second) and all(
            same(first[k], second[k]) for k in (first if isinstance(first, dict) else range(len(first)))
        )
    if isinstance(first, torch.Tensor | float):
        return torch.as_tensor(first).isclose(torch.as_tensor(second), 0, 0, equal_nan=True).all()
    return first == second


def test_a_sweep_equals_ensembles_trained_by_hand():
    def data(num_graphs=30):
        return zoo.GraphDataModule(graphs(num_graphs))

    settings = [{"lr": 0.1}, {"lr": 0.01, "num_graphs": 80}]
    swept = study.sweep(GraphNet, data, "lr", settings, num_members=3, max_epochs=2, progress=False, accelerator="cpu")
    ensemble = gs.EnsembleModule(partial(GraphNet, lr=0.01), 3)
    make_trainer().fit(ensemble, data(80))
    expected = gs.analyze_stability(ensemble, data(80).test).summary
    assert [point.label for point in swept.points] == ["0.1", "0.01, num_graphs=80"]
    assert swept.points[1].estimates["mae"] == expected["mae"]
    assert swept.points[1].estimates["error_rate"].mean == 1 - expected["accuracy"].mean
    with pytest.raises(ValueError, match="Cannot sweep 'width'"):
        study.sweep(GraphNet, data, "width")


@pytest.mark.parametrize("name", study.PAPER_SWEEPS)
def test_the_papers_sweeps_fit_its_models(name):
    def data(train_share=0.3):
        graph = node_graph()
        graph.train_mask = torch.arange(40) < 1 + 40 * train_share
        return zoo.NodeDataModule(graph)

    swept = study.sweep(partial(zoo.GAT, 4, 3), data, name, num_members=2, max_epochs=2, progress=False)
    assert len({point.estimates["mae"].mean for point in swept.points}) > 1


def test_the_link_between_the_halves(result):
    instability, lifts = result.stability.instability, result.agreement.lifts.mean(0)
    link = result.links()["lift"]
    assert link.correlation.mean == pytest.approx(spearmanr(instability, lifts).statistic)
    assert link.unstable.mean == pytest.approx(float(lifts[instability > 0].mean()))
    moved = replace(result.agreement, ids=result.agreement.ids.flip(0), lifts=result.agreement.lifts.flip(1))
    assert replace(result, agreement=moved).links()["lift"].correlation == link.correlation


def test_results_survive_saving(result, tmp_path):
    for part in (result.stability, result.explainers, result.sweeps[0], result.stability.summary, result):
        study.save_result(part, tmp_path / "a folder")
        assert same(part, study.load_result(tmp_path / "a folder"))
    assert sorted(file.suffix for file in (tmp_path / "a folder").iterdir()) == [".json", ".safetensors"]
    json.loads((tmp_path / "a folder" / "result.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_a_truncated_file_is_named(result, pattern, tmp_path):
    study.save_result(result, tmp_path)
    (file,) = tmp_path.glob(pattern)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{file.name} is truncated"):
        study.load_result(tmp_path)


def test_a_newer_version_is_named(result, tmp_path):
    study.save_result(result, tmp_path)
    index = tmp_path / "result.json"
    index.write_text(index.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(ValueError, match="format version 2.*Upgrade"):
        study.load_result(tmp_path)


def test_limits(result):
    differ, lift = result.stability.summary["disagreement"].mean, result.explainers.lift("cam", "oar").mean
    for margin in (0.001, -0.001):
        limits = {"max_disagreement": differ + margin, "max_negative_flips": result.flips["negative_flips"] + margin}
        verdicts = study.check_limits(result, min_lift=lift - margin, explainer="cam", **limits)
        assert [verdict.passed for verdict in verdicts] == [margin > 0] * 3
    probs, target = result.stability.probs, result.stability.target
    pairs = [
        stability.flips(probs[i], probs[j], target)["negative_flips"] for i in range(4) for j in range(4) if i != j
    ]
    assert study.check_limits(replace(result, flips={}), max_negative_flips=1)[0].value == pytest.approx(
        sum(pairs) / 12
    )
    with pytest.raises(ValueError, match="no explainers"):
        study.check_limits(replace(result, explainers=None), min_lift=0)
    with pytest.raises(ValueError, match="No limit"):
        study.check_limits(result)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_offline_and_names_stay_text(result):
    page = Page(report.render_report(result))
    assert "script" not in page.tags and page.text.count(HOSTILE) > 5
    assert all(source.startswith("data:image/svg+xml;base64,") for source in page.sources)
    pictures = [ElementTree.fromstring(base64.b64decode(source.split(",")[1])) for source in page.sources]
    assert any(HOSTILE in "".join(picture.itertext()) for picture in pictures)
    assert f"changes {100 * result.stability.summary['disagreement'].mean:.1f}% of the predictions" in page.text
    assert not re.search(r"\bnan\b", page.text)


def test_sections_without_data_are_left_out(result):
    parts = {
        "Similarity by layer": result.stability,
        "Fidelity+": result.explainers,
        "What helps?": result.sweeps[0],
        "overlap by": result.agreement,
    }
    for heading, part in parts.items():
        text = Page(report.render_report(part)).text
        assert [other for other in parts if other in text] == [heading]


@pytest.mark.parametrize("kind", ["nodes", "unlabelled", "multi-label", "twins", "diverged"])
def test_pages_of_unusual_results(kind):
    members, data = [NodeNet(), NodeNet()], node_graph()
    data.y = {"unlabelled": None, "multi-label": torch.randint(2, (40, 3))}.get(kind, data.y)
    members[1] = members[0] if kind == "twins" else members[1]
    if kind == "diverged":
        members[1].second.bias.data.fill_(math.nan)
    with pytest.warns(UserWarning) if kind == "diverged" else torch.no_grad():
        result = study.examine(members, data, explainers=["saliency"], train_graphs=data)
        text, (verdict,) = Page(report.render_report(result)).text, study.check_limits(result, max_disagreement=1)
    opening = {"twins": "All 2 models predict the same", "diverged": "member(s) [1] returned NaN"}
    assert opening.get(kind, "Another seed changes") in text and not re.search(r"\bnan\b", text)
    assert verdict.passed == (kind != "diverged")


def test_findings_claim_only_what_the_intervals_support():
    values = {"good": {"simoar": torch.tensor([0.2, 0.21, 0.22])}, "noisy": {"simoar": torch.tensor([0.9, -0.5, 0.8])}}
    found = report.findings(
        study.StudyResult(explainers=explanation.ExplainerTable(values, values, torch.arange(3), "graph", {}))
    )
    assert found[0].startswith("Explanations by good beat random ones by 0.210")
    assert found[1] == "Not shown to beat random explanations in SimOAR: noisy."


def test_node_ids_mean_the_same_in_both_halves():
    members, items = [NodeNet(), NodeNet()], [node_graph(seed, nodes=9, edges=12) for seed in range(9)]
    result = study.examine(members, items, explainers=["saliency"], max_explanations=4)
    for node, score in zip(result.agreement.ids.tolist(), result.agreement.scores[0].tolist(), strict=True):
        data = items[node // 9]
        mask = gs.explain(members[0], data, "saliency", index=node % 9)
        assert node in result.stability.ids
        assert score == pytest.approx(
            float(gs.score_explanations(members[0], data, mask, index=node % 9).score), abs=1e-6
        )
