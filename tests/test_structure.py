"""Rules of the source that no linter holds."""

import ast
import inspect
import re
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType

import pytest

import lightning_gnnstab

SOURCE = Path(lightning_gnnstab.__file__).parent
TREES = {path.relative_to(SOURCE).as_posix(): ast.parse(path.read_bytes()) for path in SOURCE.rglob("*.py")}
PACKAGES = ("core", "stability", "training", "explanation", "callbacks", "zoo", "study", "report", "cli")
MODULES = [import_module(f"lightning_gnnstab.{name}") for name in PACKAGES]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


@cache
def walked(name):
    return list(ast.walk(TREES[name]))


def nodes(kind, files=TREES):
    return [(name, node) for name in files for node in walked(name) if isinstance(node, kind)]


def test_other_libraries_private_names_stand_in_compat_alone():
    files = [name for name in TREES if name != "_compat.py"]
    ours = {node.name for _, node in nodes(ast.FunctionDef | ast.ClassDef)}
    ours |= {node.id for _, node in nodes(ast.Name) if isinstance(node.ctx, ast.Store)}
    assigned = [node for _, node in nodes(ast.Attribute, files) if isinstance(node.ctx, ast.Store)]
    ours |= {node.attr for node in assigned if getattr(node.value, "id", None) == "self"}
    stored = [node for _, node in nodes(ast.Subscript, files) if isinstance(node.ctx, ast.Store)]
    ours |= {getattr(node.slice, "value", None) for node in stored if ast.unparse(node.value) == "vars(self)"}
    used = [(name, node.attr) for name, node in nodes(ast.Attribute, files)]
    lookups = ("getattr", "setattr", "hasattr", "get", "pop")
    keys = [(name, node.slice) for name, node in nodes(ast.Subscript, files)]
    for name, call in nodes(ast.Call, files):
        if getattr(call.func, "id", getattr(call.func, "attr", None)) in lookups:
            keys += [(name, argument) for argument in call.args]
    used += [(name, key.value) for name, key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
    assert [use for use in used if re.fullmatch(r"_[a-zA-Z]\w*", use[1]) and use[1] not in ours] == []
    assert [name for name, node in nodes(ast.ImportFrom, files) if not node.level and "._" in node.module] == []


def test_softmax_and_argmax_of_outputs_stand_in_the_task_alone():
    found = {name for name, node in nodes(ast.Attribute) if node.attr in ("softmax", "log_softmax", "argmax")}
    own_networks = {"zoo/_models.py", "explanation/ood/_generator.py"}
    largest_graph = {
        "explanation/engine/_stacking.py",
        "explanation/engine/_receptive_field.py",
        "explanation/engine/_forward_pass.py",
    }
    assert found - own_networks - largest_graph == {"measures/_classes.py"}


def documented():
    """Each public function and class, and each public method that the package adds to a class."""
    for name, value in PUBLIC.items():
        if callable(value):
            yield name, value
        ours = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("lightning_gnnstab")]
        theirs = [base for base in getattr(value, "__mro__", ()) if base not in ours]
        for method in sorted({key for base in ours for key in vars(base) if not key.startswith("_")}):
            is_hook = any(hasattr(base, method) for base in theirs) and method not in ("update", "compute")
            is_method = isinstance(inspect.getattr_static(value, method), FunctionType | classmethod)
            if is_method and not is_hook and name != "ExplainedBatch":  # its docstring lists the public ones
                yield f"{name}.{method}", getattr(value, method)


def described(doc):
    """The arguments that have an entry, here or in the docstring that their entry points to."""
    names = set(re.findall(r"^ +\**(\w+): ", doc, re.M))
    if re.search(r"^ +options: .*``ScoreOptions``", doc, re.M):
        names |= described(PUBLIC["ScoreOptions"].__doc__)
    for group, other in re.findall(r"^ +((?:\w+, )+\w+): As for ``(\w+)``", doc, re.M):
        names |= set(group.split(", ")) & described(PUBLIC[other].__doc__)
    return names


@pytest.mark.parametrize(("name", "public"), documented(), ids=lambda value: value if isinstance(value, str) else "")
def test_help_explains_every_argument_and_the_result(name, public):
    doc = (inspect.getdoc(public) if not isinstance(public, type) else inspect.cleandoc(public.__doc__ or "")) or ""
    function = public.__init__ if isinstance(public, type) else public
    parameters = [p for p in inspect.signature(function).parameters if p != "self"]
    if not getattr(function, "__module__", "").startswith("lightning_gnnstab"):
        parameters = [field.name for field in fields(public)] if is_dataclass(public) else []
    assert doc and (name == "ExplainedBatch" or [p for p in parameters if p not in described(doc)] == [])
    if not isinstance(public, type) and inspect.signature(public).return_annotation is not None:
        assert "Returns:" in doc


def test_no_public_function_hides_its_options():
    passed_on = {"fit_seeds", "stabilize", "sweep"}  # to Lightning's Trainer
    for name, public in PUBLIC.items():
        if inspect.isfunction(public) and name not in passed_on:
            assert all(p.kind != p.VAR_KEYWORD for p in inspect.signature(public).parameters.values()), name


def test_whatever_takes_the_scoring_keywords_takes_options():
    keywords = {field.name for field in fields(PUBLIC["ScoreOptions"])}
    for name, public in PUBLIC.items():
        parameters = inspect.signature(public).parameters if callable(public) and name != "ScoreOptions" else {}
        if "chunk_size" in parameters and len(keywords & {*parameters}) > 2:
            assert parameters["options"].default is None, name


def test_no_behaviour_rests_on_bytecode_or_on_a_callers_locals():
    imported = [(name, alias.name) for name, node in nodes(ast.Import) for alias in node.names]
    imported += [(name, node.module) for name, node in nodes(ast.ImportFrom)]
    assert [use for use in imported if use[1] in ("dis", "opcode", "marshal")] == []
    used = [(name, node.attr) for name, node in nodes(ast.Attribute)]
    used += [(name, node.id) for name, node in nodes(ast.Name)]
    used += [(name, alias.name) for name, node in nodes(ast.ImportFrom) for alias in node.names]
    used += [(name, node.value) for name, node in nodes(ast.Constant) if isinstance(node.value, str)]
    of_code = {name for name in dir(CodeType) if name.startswith("co_")}
    of_code -= {"co_filename", "co_firstlineno", "co_qualname", "co_freevars"}  # its place, and its closure's names
    of_frames = {"locals", "f_locals", "f_back", "_getframe", "getargvalues", "getouterframes", "getclosurevars"}
    assert [use for use in used if use[1] in of_code | of_frames] == []
    calls = [(name, ast.unparse(node)) for name, node in nodes(ast.Call)]
    assert [call for call in calls if re.match(r"inspect\.stack\(|vars\(\)", call[1])] == []
    assert {name for name, word in used if word in ("currentframe", "walk_stack")} == {"_checks.py"}  # a warning's line


def test_the_explanations_write_no_docstring():
    files = [name for name in TREES if name.startswith("explanation/") or name == "callbacks/_oar.py"]
    assert [name for name, node in nodes(ast.Attribute, files) if node.attr == "__doc__"] == []


PARTS = ("explanation/", "graph/", "model/", "measures/", "predictions/", "training/lockstep/", "training/stacked/")
ON_GRAPHS = [name for name in TREES if name.startswith(PARTS)]


def called(node):
    return getattr(node.func, "id", getattr(node.func, "attr", None))


def test_work_on_graphs_is_cut_into_pieces_by_a_chunker_alone():
    def cuts(call):
        by_size = called(call) == "split" and call.args and not isinstance(getattr(call.args[0], "value", None), str)
        in_steps = called(call) == "range" and len(call.args) == 3 and ast.unparse(call.args[2]) != "-1"
        return by_size or in_steps or called(call) in ("chunk", "tensor_split", "batched", "split_by_cost")

    of_one_result = {
        "explanation/engine/_receptive_field.py",
        "explanation/ood/_reconstruction.py",
        "training/stacked/_optimizer.py",
    }
    minibatches = {"explanation/networks/_corpus.py"}  # their size is part of the result
    # Into groups, graphs, hops or batches, not into pieces of work.
    by_owner = {"measures/_groups.py", "model/_rows.py", "graph/_thinning.py", "explanation/engine/_choice.py"}
    assert {name for name, call in nodes(ast.Call, ON_GRAPHS) if cuts(call)} <= of_one_result | minibatches | by_owner
