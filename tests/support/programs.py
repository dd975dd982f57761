"""Small random training steps, each fitted as stacked members and by plain Trainers.

`PYTHONPATH=tests python -m support.programs 350` runs that many valid ones, and counts how they ended.
"""

import copy
import itertools
import logging
import random
import sys
import warnings
from collections import Counter
from textwrap import indent
from types import SimpleNamespace

import lightning as L
import numpy as np
import torch
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphConv

import lightning_gnnstab as gs
from support.graphs import node_graph
from support.models import make_trainer

MEMBERS = 4
TEMPLATE = """
class Program(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = GraphConv(4, 5), torch.nn.BatchNorm1d(5), torch.nn.Linear(5, 3)
        self.table, self.box, self.steps = dict(), SimpleNamespace(), 0
{init}
    def training_step(self, data, batch_idx):
        self.steps += 1
        x, weight = data.x, 1.0
{before}
        out = self.head(self.norm(self.conv(x, data.edge_index)).tanh())
{after}
        loss = torch.nn.functional.cross_entropy(out, data.y) * weight
        self.log("loss", loss, batch_size=1)
        return loss
    def validation_step(self, data, batch_idx):
        out = self.head(self.norm(self.conv(data.x, data.edge_index)).tanh())
{validation}
        self.log("val_loss", torch.nn.functional.cross_entropy(out, data.y), batch_size=1)
    def on_train_batch_end(self, outputs, data, batch_idx):
        out = self.head.bias.detach().expand(len(data.y), 3)
{hook}
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.5)
"""
WHEN = ["True", "True", "self.current_epoch == 1", "self.steps % 2", "self.steps > 2", "self.steps == 5"]
DTYPES = ["float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "uint8", "bool", "complex128"]
HOLDERS = [
    *[("self.register_buffer('{n}', {v})", "self.{n}")] * 4,
    ("self.register_buffer('{n}', {v}, persistent=False)", "self.{n}"),
    ("self.conv.register_buffer('{n}', {v})", "self.conv.{n}"),
    ("self.register_buffer('{n}', {v}); self.head.register_buffer('{n}', self.{n})", "self.head.{n}"),
    ("self.register_buffer('{n}', {v}); self.{n}_view = self.{n}[:]", "self.{n}_view"),
    *[("self.{n} = {v}", "self.{n}")] * 2,
    ("self.{n} = torch.nn.Parameter({v}, requires_grad=False)", "self.{n}"),
    ("self.table['{n}'] = {v}", "self.table['{n}']"),
    ("self.{n} = [{v}]", "self.{n}[0]"),
    ("self.box.{n} = {v}", "self.box.{n}"),
]
WRITES = [
    *("{t} += {s}", "{t}.add_({s})", "{t}.copy_({s})", "{t}[self.steps % len({t})] = {s}", "{t}[:1].add_({s})"),
    *("{t}.data.add_({s})", "{t}.data[-1] = {s}", "{t}.data = {t} + {s}", "{t}.detach().add_({s})"),
    *("{t}[data.y[:1] % len({t})] = {s}", "torch.add({t}, {s}, out={t})", "torch._foreach_add_([{t}], [{s}])"),
    *("{t}.copy_({t}.roll(1))", "{t}.numpy()[0] = 1", "torch.nn.init.ones_({t})", "{t} = {t} + {s}"),
]
SOURCES = [
    "torch.tensor(self.steps)",
    "data.y[self.steps]",
    "out.detach().argmax(1).sum() % 5",
    "out.detach()[0, 0].abs()",
]


def tensor(draw, name):
    """A tensor of any type, held in any way, that is written in any way."""
    dtype, size = draw.choice(DTYPES), draw.choice([1, 3, 3, 3, 3, 3, 2**16 + 1])
    hold, own = draw.choice(HOLDERS)
    start = draw.choice([f"torch.arange({size}) % 2"] * 2 + [f"torch.randint(3, ({size},))"])
    own, where = own.format(n=name), draw.choice(["before", "after", "after", "validation", "hook"])
    source = f"({draw.choice(SOURCES[: 2 if where == 'before' else 4])}).to(torch.{dtype})"
    writes = WRITES[: -1 if "Parameter" in hold else None]
    write = draw.choice([each for each in writes if dtype != "bfloat16" or "numpy" not in each])
    read = f"weight = weight * (1 + 0.1 * {own}[:3].to(torch.complex128).abs().sum().tanh())"
    init = hold.format(n=name, v=f"({start}).to(torch.{dtype})")
    return [("init", init), (where, write.format(t=own, s=source)), (draw.choice(["before", "after"]), read)]


def styles(*choices):
    def style(draw, name):
        return [(where, line.replace("@", f"self.{name}")) for where, line in draw.choice(choices).items()]

    return style


index_table = styles(
    {"init": "@ = torch.arange(3)", "before": "@.copy_(@.roll(1))", "after": "out = out[:, @]"},
    {"init": "@ = torch.randperm(3)", "after": "out = out[:, @]"},
    {"init": "@ = torch.arange(3)", "hook": "@.data.copy_(out[0].argsort())", "after": "out = out[:, @]"},
    {"init": "@ = torch.arange(3)", "hook": "@.copy_(out[0].argsort())", "after": "out = out[:, @]"},
    {"init": "@ = torch.ones(4).bool()", "before": "@[self.steps % 4] = False; x = x * @"},
    {"init": "@ = torch.ones(3).long()", "after": "@.index_add_(0, out.argmax(1), data.y); out = out / @"},
    {"init": "@ = torch.zeros(3, 3).long()", "validation": "@[data.y[0], out[0].argmax()] += 1"},
    {"after": "padded = torch.zeros(len(out) + 1, 3); padded[1:] = out; out = padded[:-1] + out"},
    {"after": "padded = torch.zeros(len(out), 3); rows = padded[:]; padded += out; out = rows + out"},
)
mode_switch = styles(
    {"before": "self.norm.eval()"},
    {"before": "self.norm.train(self.steps % 3 == 0)"},
    {"before": "self.eval()", "after": "self.train()"},
    {"hook": "self.norm.train(bool(out[0, 0] > 0))"},
    {"before": "self.norm.momentum = 1 / self.steps"},
    {"before": "self.norm.track_running_stats = False"},
    {"after": "self.norm.reset_running_stats()", "before": "self.norm.eval()"},
    {"validation": "self.norm.train(); self.norm(out[:, [0, 1, 2, 0, 1]]); self.norm.eval()"},
)
flag = styles(
    {"init": "self.head.bias.requires_grad = False", "before": "self.head.bias.requires_grad = True"},
    {"init": "self.conv.requires_grad_(False)", "after": "self.conv.requires_grad_()"},
    {"before": "self.conv.requires_grad_(self.steps % 3 == 0)"},
    {"after": "self.head.weight.requires_grad = False"},
    {"validation": "self.norm.requires_grad_(False)"},
    {"validation": "self.log('flag', float(self.head.bias.requires_grad), batch_size=1)"},
    {"hook": "self.head.bias.requires_grad = bool(out[0, 0] > 0)"},
    {"init": "self.head.weight.scale = 2.0", "after": "weight = weight * getattr(self.head.weight, 'scale', 1.0)"},
    {"before": "self.head.weight.scale = 1 / self.steps"},
)
weights = styles(
    {"before": "self.head.weight.data.clamp_(-0.3, 0.3)"},
    {"after": "self.head.weight.data.mul_(0.9)"},
    {"before": "self.head.bias.data = 0.5 * self.head.bias.data"},
    {"before": "with torch.no_grad(): self.head.bias.mul_(0.5)"},
    {"validation": "self.head.bias.data.mul_(0.5)"},
    {"init": "@ = torch.zeros(3)", "after": "out = out + @; @ = self.head.bias.detach()"},
    {"init": "@ = torch.zeros(3)", "after": "out = out + @; @ = self.head.bias.detach().clone()"},
    {"after": "self.log('norm', self.head.weight.data.norm(), batch_size=1)"},
    {"after": "self.register_buffer('late', out.detach().mean(0))"},
)
python_value = styles(
    {"init": "@ = 1.0", "before": "@ *= 0.9; weight = weight * @"},
    {"init": "@ = 1.0", "after": "@ = out.mean().item()"},
    {"init": "@ = 1.0", "after": "weight = weight * (1 + @ ** 2); @ = out.mean().item()"},
    {"init": "@ = 1.0", "hook": "@ = abs(float(out[0, 0]))", "after": "weight = weight * @"},
    {"init": "@ = []", "after": "@.append(out.detach().mean())"},
    {"init": "@ = []", "before": "@.append(self.steps); weight = weight / len(@)"},
    {"init": "@ = [1.0, 2.0]", "before": "@.reverse(); weight = weight * @[0]"},
    {"init": "@ = {'n': 0}", "before": "@['n'] += 1; weight = weight / @['n']"},
    {"init": "@ = set()", "before": "@.add(self.steps % 3)"},
    {"init": "@ = np.ones(2)", "before": "@[0] += 1; weight = weight / float(@[0])"},
    {"init": "@ = False", "before": "@ = not @; weight = weight * (1 + @)"},
    {"after": "@ = (self.steps, 'text', out.argmax(1).tolist())"},
    {"before": "self.box.count = getattr(self.box, 'count', 0) + 1"},
    {"after": "self.log_dict({'mean': out.mean(), 'steps': float(self.steps)}, on_epoch=True, batch_size=1)"},
)


def source_of(seed):
    draw, lines = random.Random(seed), {where: [] for where in ("init", "before", "after", "validation", "hook")}
    for number in range(draw.choice([1, 2, 2, 3])):
        style = draw.choice([tensor, tensor, tensor, tensor, index_table, mode_switch, flag, weights, python_value])
        for where, line in style(draw, f"own{number}"):
            lines[where].append(line if where == "init" else f"if {draw.choice(WHEN)}:\n    {line}")
    return TEMPLATE.format(**{where: indent("\n".join(own), 8 * " ") for where, own in lines.items()})


def plain_data(value):
    """Tensors and floats, which are compared to rounding, and text for all else."""
    if isinstance(value, dict | SimpleNamespace):
        return {name: plain_data(part) for name, part in getattr(value, "__dict__", value).items()}
    if isinstance(value, list | tuple):
        return [plain_data(part) for part in value]
    if isinstance(value, torch.Tensor):
        return [value.detach(), value.requires_grad, getattr(value, "scale", 0.0)]
    return value if isinstance(value, float | np.ndarray) else list(repr(value).encode())


def ending(member, logged):
    own = {name: value for name, value in vars(member).items() if name.startswith(("own", "table", "box", "steps"))}
    modes = [[layer.training, getattr(layer, "momentum", 0)] for layer in member.modules()]
    tensors = dict(member.named_parameters()) | dict(member.named_buffers())
    return plain_data({"tensors": tensors, "attributes": own, "modes": modes, "logged": logged})


def outcome_of(seed):
    """How `runner="auto"` went about this program. It fails unless each member ends as in a Trainer of its own."""
    names = {"L": L, "np": np, "torch": torch, "GraphConv": GraphConv, "SimpleNamespace": SimpleNamespace}
    exec(source_of(seed), names)
    graph = node_graph()
    graph.x = graph.x.double()
    data = DataLoader([graph, copy.copy(graph).update({"x": graph.x.flip(0)})]), DataLoader([graph])

    def built(index):
        torch.default_generator.manual_seed(MEMBERS * seed + index)
        return names["Program"]()

    def fitted(module):
        trainer = make_trainer(max_epochs=3, num_sanity_val_steps=0)
        trainer.fit(module, *data)
        return {name: float(value) for name, value in trainer.callback_metrics.items()}

    members = [built(index) for index in range(MEMBERS)]
    try:
        expected = [ending(member, fitted(member)) for member in map(built, range(MEMBERS))]
    except RuntimeError:  # such as a write to what the backward pass needs
        return "invalid"
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        logged = fitted(gs.EnsembleModule.from_members(members, runner="auto"))
    for index, member in enumerate(members):
        prefix = f"member_{index}/"
        found = ending(member, {k.removeprefix(prefix): v for k, v in logged.items() if k.startswith(prefix)})
        torch.testing.assert_close(found, expected[index], msg=lambda text: f"{text}\n{source_of(seed)}")
    reasons = [str(each.message) for each in warned if "in turn, not stacked" in str(each.message)]
    return "gave way" if any("on its own differs" in each for each in reasons) else "refused" if reasons else "stacked"


if __name__ == "__main__":
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    counts = Counter()
    for seed in itertools.takewhile(lambda _: counts.total() - counts["invalid"] < int(sys.argv[1]), itertools.count()):
        try:
            counts[outcome_of(seed)] += 1
        except Exception as error:
            counts["WRONG"] += 1
            print(f"program {seed}: {type(error).__name__}: {error}", flush=True)
    print(dict(counts))
    sys.exit(bool(counts["WRONG"]))
