import base64
import math
import re
from xml.etree import ElementTree

import pytest
import torch
from support.graphs import node_graph
from support.models import NodeNet
from support.pages import Page
from support.studies import HOSTILE
from support.sweeps import swept
from support.vgae import short_vgae

from lightning_gnnstab import explanation, report, study


def test_the_page_is_offline_and_names_stay_text(result):
    page = Page(report.render_report(result))
    assert "script" not in page.tags and page.text.count(HOSTILE) > 5
    assert all(source.startswith("data:image/svg+xml;base64,") for source in page.sources)
    pictures = [ElementTree.fromstring(base64.b64decode(source.split(",")[1])) for source in page.sources]
    assert any(HOSTILE in "".join(picture.itertext()) for picture in pictures)
    assert f"changes {100 * result.stability.summary['disagreement'].mean:.1f}% of the predictions" in page.text
    assert not re.search(r"\bnan\b", page.text)


@pytest.mark.usefixtures("no_figures")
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


@pytest.mark.parametrize(
    "kind", [swept("nodes"), swept("unlabelled"), swept("multi-label"), swept("twins"), "diverged"]
)
@short_vgae()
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


@pytest.mark.usefixtures("no_figures")
def test_a_multi_label_page_speaks_of_labels():
    data = node_graph()
    data.y = torch.randint(2, (40, 3))
    names = ["toxic", "soluble", "stable"]
    result = study.examine([NodeNet(), NodeNet()], data, explainers=["saliency"], class_names=names, max_explanations=3)
    for part in (result, result.explainers):
        text = Page(report.render_report(part)).text
        assert "Worst: " in text and not re.search(r"\bclass", text, re.IGNORECASE)


def test_a_larger_move_is_never_captioned_as_the_better_one():
    scores = torch.tensor([-0.25, -0.125, 0.0625, 0.5])
    edges, chosen = torch.tensor([[0, 1], [1, 2]]), torch.tensor([True, False])

    def captions(scores):
        drawn = [explanation.Drawing(i, s, 0, 3, edges, chosen, None, None) for i, s in enumerate(scores.tolist())]
        values = {"mine": {"simoar": scores}}
        table = explanation.ExplainerTable(values, values, torch.arange(len(scores)), "graph", {"mine": drawn})
        return re.findall(r"(Worst: |Best: )?SimOAR \S+, graph (\d)", Page(report.render_report(table)).text)

    assert captions(scores) == [("Worst: ", "3"), ("Worst: ", "0"), ("Best: ", "1"), ("Best: ", "2")]
    assert captions(torch.zeros(2)) == [("", "0"), ("", "1")]
