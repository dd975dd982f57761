"""The noise of a loader's draws, and the ids of what it serves."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from support.models import make_trainer
from support.samplers import KINDS, Seen, answers, churn, graph, typed_graph
from torch_geometric import loader as pyg
from torch_geometric.nn import GraphSAGE

import lightning_gnnstab as gs
from lightning_gnnstab.cli._summaries import as_json, as_markdown

extras = pytest.mark.extras
SIZE = 3000


@pytest.fixture(scope="module")
def big():
    return graph(SIZE, 20 * SIZE)


def sampled(data, counts=(3, 3), batch_size=500, **options):
    return pyg.NeighborLoader(data, list(counts), batch_size=batch_size, **options)


def model_of(seed):
    return KINDS["neighbours"].net(seed)


def between_draws(model, loader):
    return churn(answers(model, loader), answers(model, loader))


@extras
def test_unchanged_weights_fail_with_the_floor_and_its_remedy(big, tmp_path):
    model = model_of(0)
    record = gs.record_predictions(model, sampled(big), id_key="account")
    gs.save_result(gs.compare_release(model, record, sampled(big, batch_size=400), groups="y"), tmp_path)
    change, floor = gs.load_result(tmp_path), between_draws(model, sampled(big))
    noise = change.sampling_noise["churn"]
    assert floor > 0.1 and noise.mean == pytest.approx(floor, abs=0.04) and noise.low < noise.mean < noise.high
    assert change.summary["churn"].mean == pytest.approx(floor, abs=0.04) and not change.same_batches
    verdicts = gs.check_release(
        change, max_churn=0.05, max_negative_flips=0.9, min_accuracy=0.1, group_limits={"max_churn": 0.05}
    )
    broken, kept, quality, by_group = verdicts[-4:]
    for verdict in (broken, by_group):
        assert not verdict and "breaks this limit" in verdict.reason
        assert all(remedy in verdict.reason for remedy in ("all neighbours", "more `draws`", "live reference"))
    assert kept and "sampling alone" in kept.reason and "breaks" not in kept.reason and not quality.reason
    assert json.loads(as_json(verdicts, change))["sampling_noise"]["measures"]["churn"]["mean"] == noise.mean
    assert "Sampling alone" in as_markdown(verdicts, change) and f"| {noise.mean:.4f} |" in as_markdown(
        verdicts, change
    )
    assert "sampling alone" in repr(change)


@extras
def test_each_remedy_works(big):
    model = model_of(0)

    def change(counts, draws=1):
        record = gs.record_predictions(model, sampled(big, counts), id_key="account", draws=draws)
        return gs.compare_release(model, record, sampled(big, counts, 700))

    once, averaged, exact = change((3, 3)), change((3, 3), 6), change((-1, -1))
    assert averaged.summary["churn"].mean < 0.75 * once.summary["churn"].mean
    assert averaged.sampling_noise["churn"].mean == pytest.approx(averaged.summary["churn"].mean, abs=0.04)
    assert exact.summary["churn"].mean == 0 and exact.sampling_noise is None
    live = gs.compare_release(model, model_of(0), sampled(big))
    verdict = gs.check_release(live, max_churn=0.0)[-1]
    assert verdict and "same batches" in verdict.reason and live.sampling_noise["churn"].mean > 0.1


@extras
def test_records_alone_and_a_whole_graph_show_the_records_floor(big):
    model = model_of(0)
    record, exact = (gs.record_predictions(model, data, id_key="account") for data in (sampled(big), big))
    for change in (gs.compare_release(exact, record), gs.compare_release(model, record, big)):
        assert change.drawn_twice == "reference" and change.sampling_noise["churn"].mean > 0.1
    members = gs.analyze_stability([exact, record])
    assert "breaks this limit" in gs.study.check_limits(members, max_disagreement=0.01)[0].reason
    study = gs.examine([model, model_of(0)], sampled(big, batch_size=400), reference=record, explainers=[])
    assert study.flips["sampling_churn"] == pytest.approx(study.flips["churn"], abs=0.04)
    assert "more `draws`" in gs.study.check_limits(study, max_negative_flips=0.01)[0].reason
    logged = make_trainer(gs.ChurnCallback(record)).validate(
        KINDS["random parts"].net(0), pyg.DataLoader([big]), verbose=False
    )[0]
    assert logged["val/sampling_churn"] > 0.1


@extras
def test_the_latest_neighbours_are_drawn_where_a_type_has_no_time_and_batch_mates_count(big):
    data, kind = typed_graph(), KINDS["typed neighbours"]
    data["user"].time = torch.arange(90)
    latest = pyg.NeighborLoader(data, [2, 2], "user", time_attr="time", temporal_strategy="last", batch_size=30)
    assert gs.record_predictions(kind.net(0), latest).second_draw is not None
    assert gs.record_predictions(model_of(0), sampled(big, [-1], shuffle=True)).second_draw is not None


class Noting(pyg.RandomNodeLoader):
    served = ()

    def collate_fn(self, index):
        self.served = (*self.served, super().collate_fn(index))
        return self.served[-1]


def test_draws_are_averaged_as_probabilities():
    model, loader = KINDS["random parts"].net(0), Noting(graph(), 2, shuffle=True)
    record, draws = gs.record_predictions(model, loader, draws=3), torch.zeros(6, 90, 3)
    for place, part in enumerate(loader.served):
        draws[place // 2, part.account - 7000] = model(part).softmax(1).detach()
    (ids,) = record.ids
    torch.testing.assert_close(record.outputs[0].softmax(1), draws[[0, 1, 5]].mean(0)[ids])
    torch.testing.assert_close(record.second_draw[0].softmax(1), draws[2:5].mean(0)[ids])
    with pytest.warns(UserWarning, match="`draws`"):
        gs.record_predictions(model, graph(), draws=2)


def test_a_random_transform_is_noticed():
    class Jittered(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, place):
            data = graph()
            return data.update({"x": data.x + torch.randn_like(data.x), "account": data.account + 90 * place})

    noise = gs.compare_release(model_of(0), model_of(1), Jittered()).sampling_noise["churn"].mean
    first, second = (torch.cat([model_of(0)(Jittered()[0]).argmax(1) for _ in range(9)]) for _ in range(2))
    assert noise == pytest.approx(float((first != second).float().mean()), abs=0.12) and noise > 0.2


@extras
def test_a_loader_of_the_users_own_is_noticed(big):
    class Own:
        def __iter__(self):
            yield from sampled(big)

    noise = gs.compare_release(model_of(0), model_of(1), Own()).sampling_noise
    assert noise["churn"].mean == pytest.approx(between_draws(model_of(0), Own()), abs=0.04)


@extras
def test_the_logged_floor_goes_through_the_transfer_hooks_and_leaves_the_loader_alone(big):
    class Blind(type(model_of(0))):
        def on_after_batch_transfer(self, batch, number):
            return batch.update({"edge_index": batch.edge_index[:, :0]})

    def validated(model, *callbacks):
        seen, loader = Seen(), sampled(big, shuffle=True, generator=torch.Generator().manual_seed(3))
        trainer = make_trainer(*callbacks, seen)
        torch.manual_seed(0)
        logged = [trainer.validate(model, loader, verbose=False)[0] for _ in range(2)]
        return logged[0], torch.cat([batch.n_id for batch in seen.validated])

    logged, nodes = validated(model_of(0), gs.ChurnCallback(model_of(1)))
    assert torch.equal(nodes, validated(model_of(0))[1])
    assert logged["val/sampling_churn"] == pytest.approx(between_draws(model_of(0), sampled(big)), abs=0.05)
    assert validated(Blind(KINDS["neighbours"], 0), gs.ChurnCallback(model_of(1)))[0]["val/sampling_churn"] == 0


HOLDERS = {"list": list, "array": np.array, "series": pd.Series, "index": pd.Index}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize(
    "name",
    [
        "random parts",
        *(pytest.param(n, marks=extras) for n in ("neighbours", "clusters", "GraphSAINT walks", "ShaDow")),
    ],
)
def test_strings_beside_a_sampler(name, holder):
    kind, data = KINDS[name], graph()
    data.user, data.team = (holder([f"{word}-{n % size}" for n in range(90)]) for word, size in (("u", 90), ("t", 4)))
    if (name, holder) == ("clusters", np.array):  # `ClusterData` takes no array
        data.user, data.team = tuple(data.user), tuple(data.team)
    loader, keys = kind.make(data), data.keys()
    numbered, named = (gs.record_predictions(kind.net(0), loader, id_key=key) for key in ("account", "user"))
    assert named.ids[0] == [f"u-{account - 7000}" for account in numbered.ids[0].tolist()]
    table = gs.compare_release(kind.net(1), named, loader, groups="team").to_frame()
    assert table["team"].tolist() == [f"t-{int(user[2:]) % 4}" for user in table["id"]] and data.keys() == keys


@extras
@pytest.mark.parametrize("workers", [0, 1])
def test_a_pandas_column_names_the_nodes_in_a_trainer(workers):
    data, kind = graph(), KINDS["all neighbours"]
    data.user = pd.Series([f"u-{n}" for n in range(90)], index=range(500, 590))
    loader = sampled(data, (-1, -1), 25, num_workers=workers, persistent_workers=bool(workers), shuffle=True)
    callback = gs.ChurnCallback(gs.record_predictions(kind.net(0), loader, id_key="user"))
    logged = make_trainer(callback).validate(kind.net(1), loader, verbose=False)[0]
    assert logged["val/churn"] == pytest.approx(churn(answers(kind.net(0), loader), answers(kind.net(1), loader)))


@extras
def test_the_graphs_own_n_id_names_the_nodes_and_its_degrees_stay_theirs():
    data, members = graph(), [model_of(0), model_of(1)]
    whole = gs.analyze_stability(members, data)
    data.n_id = 10**6 - torch.arange(90)
    for kind in (KINDS["neighbours"], KINDS["clusters"]):
        result = gs.analyze_stability(members, kind.make(data))
        assert (10**6 - result.ids).flip(0).tolist() == whole.ids.tolist()
        assert torch.equal(result.statistics["degree"].flip(0), whole.statistics["degree"])


@extras
def test_a_links_own_id_and_group_are_looked_up():
    data, kind = graph(), KINDS["negatives"]
    links = data.edge_index[:, ::9]
    data.link_id, data.link_kind = [f"l{n}" for n in range(links.size(1))], links.sum(0) % 2
    loader = pyg.LinkNeighborLoader(data, [2], links, neg_sampling="binary", batch_size=30, shuffle=True)
    record = gs.record_predictions(kind.net(0), loader, id_key="link_id")
    table = gs.compare_release(kind.net(1), record, loader, groups="link_kind").to_frame()
    assert dict(zip(table["id"], table["link_kind"], strict=True)) == dict(
        zip(data.link_id, data.link_kind.tolist(), strict=True)
    )


@extras
def test_a_time_is_part_of_an_id_only_where_an_entity_has_several():
    def at(*times):
        nodes, moments = torch.arange(30).repeat(len(times)), torch.tensor(times).repeat_interleave(30)
        return sampled(graph(), (-1, -1), input_nodes=nodes, input_time=moments, time_attr="time")

    model = model_of(0)
    once, twice = (gs.record_predictions(model, loader, id_key="account") for loader in (at(50), at(50, 90)))
    assert gs.compare_release(model, once, at(90)).num_matched == 30
    for record, loader, counts in ((once, at(90, 50), (30, 30, 0)), (twice, at(70, 90), (30, 30, 30))):
        change = gs.compare_release(model, record, loader)
        assert (change.num_matched, change.num_new, change.num_vanished) == counts
        assert change.summary["churn"].mean == 0 and len(change.new_ids) == 2
    with pytest.raises(ValueError, match="several times, and the other has no times"):
        gs.compare_release(model, twice, graph())


@extras
def test_outputs_that_are_not_a_link_loaders_links_are_refused():
    encoder = GraphSAGE(6, 4, 1)
    with pytest.raises(ValueError, match="asks about 60 links.*embeddings"):
        gs.record_predictions(encoder, KINDS["negatives"].loader())
    side_by_side = gs.ModelAdapter(forward=lambda module, data: module(data).view(-1, 3))
    with pytest.raises(ValueError, match="30 links, with 60 drawn negatives"):
        gs.record_predictions(KINDS["triplets"].net(0), KINDS["triplets"].loader(), adapter=side_by_side)


def test_parts_from_workers_need_their_own_numbers_for_a_record():
    model = KINDS["random parts"].net(0)
    record = gs.record_predictions(model, pyg.RandomNodeLoader(graph(), 3, num_workers=1))
    assert sorted(record.ids[0].tolist()) == graph().test_mask.nonzero().flatten().tolist()
    loader = pyg.RandomNodeLoader(data := graph(), 3, num_workers=1)
    with pytest.raises(ValueError, match="data.n_id = torch.arange"):
        make_trainer(gs.ChurnCallback(record)).validate(model, loader, verbose=False)
    assert loader.data is data
