"""Reading YAML as people type it: names stay text, 010 is ten, and an empty key counts as left out."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

from .._checks import warn_ignored

_STR, _INT, _FLOAT, _NULL, _MERGE = (f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "null", "merge"))
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_RETYPE = "It has a no-break space, as text from a web page can; type a plain space in its place."
_REQUIRED_PATHS = ("out", "root", "dir")
_TEXTS: tuple[str, ...] = (
    *_REQUIRED_PATHS,
    "monitor",
    "reference",
    "title",
    "explainer",
    "candidate",
    "json",
    "markdown",
    "changed",
)
_TEXTS += ("file", "smiles_column", "name_column", "explained_column", "truth_smarts", "name_key", "node_label_key")
_TEXTS += ("time",)
_LISTS_OF_TEXTS = ("class_names", "checkpoints", "classes", "label_columns", "scores", "answers", "labels", "order")
_MAPPINGS = ("model", "data", "trainer", "sweeps", "adapter", "distillation")
_LISTS_OF_CHOICES = ("vary", "explainers")


class _Loader(yaml.SafeLoader):
    """Numbers as in YAML 1.2. PyYAML follows 1.1, where 010 is eight, 1:30 is ninety and 1e-3 is text."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if re.fullmatch(r"[-+]?[0-9][0-9_]*", value):
            return _INT
        if re.fullmatch(r"[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?", value):
            return _FLOAT
        return _STR if ":" in value or tag.endswith(":timestamp") else tag

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        text = node.value.replace("_", "")
        return int(text) if text.lstrip("+-").isdigit() else self.construct_yaml_int(node)


_Loader.add_constructor(_INT, _Loader.construct_integer)


def read_config(content: str | bytes) -> dict[str, Any]:
    try:
        root = yaml.compose(content, _Loader)
        if root is None:
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("A config must consist of `option: value` lines, with a space after each colon.")
        root.value = [(_as_text(key), _option(key.value, value)) for key, value in root.value]
        _tidy(root, "", set())
        return _Loader("").construct_document(root)
    except yaml.reader.ReaderError as error:
        raise ValueError(f"The config is not UTF-8 text; save it as UTF-8. {error}") from error
    except yaml.MarkedYAMLError as error:
        pasted = error.problem_mark is not None and _NO_BREAK_SPACE in (error.problem_mark.buffer or "")
        raise ValueError(f"The config is not valid YAML. {_RETYPE * pasted} {error}") from error


def _is_empty(node: yaml.Node) -> bool:
    return node.tag == _NULL and not node.value


def _as_text(node: yaml.Node) -> yaml.Node:
    is_plain = isinstance(node, yaml.ScalarNode) and node.tag != _MERGE
    return yaml.ScalarNode(_STR, node.value, node.start_mark, node.end_mark) if is_plain else node


def _option(name: str, node: yaml.Node) -> yaml.Node:
    """What an option's value means, where YAML alone would guess wrong."""
    if name in _REQUIRED_PATHS and node.tag == _NULL and node.value == "~":
        raise ValueError(f"`{name}: ~` means no value in YAML. Write `~/` for your home folder, or leave it out.")
    if name in (*_TEXTS, "label_columns") and node.tag != _NULL and isinstance(node, yaml.ScalarNode):
        return _as_text(node)
    if name in _LISTS_OF_TEXTS and isinstance(node, yaml.SequenceNode):
        return yaml.SequenceNode(node.tag, [_as_text(item) for item in node.value])
    if name == "adapter" and isinstance(node, yaml.MappingNode):
        node.value = [(key, _option(key.value, own) if key.value == "class_names" else own) for key, own in node.value]
    if name in _LISTS_OF_CHOICES and node.tag == _STR:
        return yaml.SequenceNode(_Loader.DEFAULT_SEQUENCE_TAG, [node])
    if name == "explainers" and node.tag == _NULL:
        return yaml.SequenceNode(_Loader.DEFAULT_SEQUENCE_TAG, [])
    return node


def _tidy(node: yaml.Node, path: str, seen: set[yaml.Node]) -> None:
    """Drop the empty keys, and refuse what YAML would misread without a word, such as a repeated key."""
    if node in seen or isinstance(node, yaml.ScalarNode):
        return
    seen.add(node)
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _tidy(item, path, seen)
        return
    lines: dict[str, int] = {}
    for key, value in node.value:
        name, line = f"{path}{key.value}", key.start_mark.line + 1
        if name in lines and key.tag != _MERGE:
            raise ValueError(f"The config sets `{name}` twice, in lines {lines[name]} and {line}. Remove one.")
        lines[name] = line
        if _NO_BREAK_SPACE in name:
            raise ValueError(f"Line {line} of the config cannot be read. {_RETYPE}")
        if _is_empty(value) and re.search("[:= ]", str(key.value)):
            raise ValueError(f"`{name}` in line {line} has no value. Write `key: value`, with a space after the colon.")
        if _is_empty(value) and path.endswith("init_args."):
            warn_ignored(name, "it is empty, so its default applies; write `null` to pass None")
        _tidy(value, f"{name}.", seen)
    if path != "sweeps.":  # there, an argument without values takes the paper's
        node.value = [(key, value) for key, value in node.value if not _is_empty(value)]


def as_yaml(value: Any) -> str:
    """With every text in quotes, so that no second reading takes one for a number."""
    return yaml.safe_dump(value, default_style='"', default_flow_style=True, sort_keys=False, allow_unicode=True)


def with_texts_quoted(arguments: Sequence[str]) -> list[str]:
    """The command line, with the YAML in a flag such as ``--class_names "[no, yes]"`` read as in a config."""
    quoted = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        flag, _, value = argument.partition("=") if argument.startswith("--") else (before, "", argument)
        name = flag.removeprefix("--").removesuffix("+")
        if flag.startswith("--") and name in (*_LISTS_OF_TEXTS, *_MAPPINGS) and value.lstrip().startswith(("[", "{")):
            argument = argument.removesuffix(value) + as_yaml(read_config(f"{name}: {value}")[name])
        quoted.append(argument)
    return quoted
