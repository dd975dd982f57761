"""The classes in a table's columns of decisions and labels: numbers, yes and no, or names."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import torch
from torch import Tensor

from .._checks import warn
from .._numbers import listed
from ..model import ModelAdapter
from ..sheets import Table, folded, is_missing, negative_first

_MOST_CLASSES, _MOST_NAMED = 10_000, 10
_MOST_VALUES = 2**28
_NO_AND_YES = {"false": 0, "no": 0, "n": 0, "true": 1, "yes": 1, "y": 1}


@dataclass(frozen=True)
class Classes:
    """Or a regression's values. All are ``[rows, columns]``, and a missing label is NaN."""

    outputs: Tensor
    target: Tensor | None
    answers: Tensor | None
    names: Sequence[str] | None = None
    names_are_guessed: bool = False
    """Whether their order is only that of the alphabet."""
    is_multilabel: bool = False


def _number(text: str) -> int | None:
    whole = re.fullmatch(r"(-?[0-9]{1,9})([.,]0*)?", text)
    return int(whole[1]) if whole else _NO_AND_YES.get(folded(text))


def _shared_start(texts: Sequence[str]) -> str:
    return "".join(same[0] for same in takewhile(lambda each: len(set(each)) == 1, zip(*texts, strict=False)))


def names_in(headings: Sequence[str]) -> list[str]:
    """Without what they share at either end, as of ``p_cat`` and ``p_dog``, or of ``z0`` and ``z1``."""
    shared, end = _shared_start(headings), _shared_start([head[::-1] for head in headings])[::-1]
    numbers = [head[len(shared.rstrip("0123456789")) :] for head in headings]
    if all(map(str.isdecimal, numbers)):
        names = [str(int(number)) for number in numbers]
    else:
        start, end = re.sub(r"[^_ .]*$", "", shared), re.sub(r"^[^_ .]*", "", end)
        names = [head.removeprefix(start).removesuffix(end) for head in headings]
    return names if all(names) and len(set(names)) == len(names) else list(headings)


def _names_for(table: Table, words: set[str], headings: list[str]) -> tuple[list[str], bool]:
    """And whether their order is guessed."""
    spellings = {folded(word): word for word in sorted(words, reverse=True)}
    names = [spellings[key] for key in sorted(spellings)]
    named = [name for name in names if len(headings) == 1 and folded(name) in re.split("[_ .]", folded(headings[0]))]
    if len(names) == 2 and len(named) == 1:  # as `p_fraud` names the positive class
        return [*(name for name in names if name not in named), *named], False
    if len(headings) <= 2 and (in_order := negative_first(names)):
        return in_order, False
    if headings or len(names) < 2:
        shown = listed([*map(repr, names[:_MOST_NAMED]), *["more"] * (len(names) > _MOST_NAMED)])
        raise ValueError(
            f"{table.name} has the classes {shown}. Give the names in the order of the scores, or with the negative "
            "class first: `adapter=ModelAdapter(class_names=...)`."
        )
    if len(names) == 2:
        warn(f"In {table.name}, {names[1]!r} counts as the positive class. `class_names` in `adapter` sets the order.")
    return names, True


def classes_in(table: Table, columns: dict[str, list[str]], adapter: ModelAdapter, scores: Tensor | None) -> Classes:
    answers, labels = columns["answers"], columns["labels"]
    is_multilabel = bool(adapter.multilabel) or (adapter.multilabel is None and len(answers) > 1)
    width = len(columns["scores"] or answers) if is_multilabel else 1
    for argument in (argument for argument in ("answers", "labels") if len(columns[argument]) not in (0, width)):
        raise ValueError(
            f"`{argument}` names {len(columns[argument])} column(s), and {table.name} has {width} label(s). If each "
            "score is a label of its own, pass `ModelAdapter(multilabel=True)` and a column for each."
        )
    distinct = {name: table.distinct(name) for name in (*answers, *labels)}
    names, is_guessed = None if is_multilabel else adapter.class_names, False
    texts = {text for _, own in distinct.values() for text in own if not is_missing(text)}
    words = {text for text in texts if _number(text) is None and not re.fullmatch(r"[-+0-9.,eE]+", text)}
    if words and names is None and not is_multilabel:
        is_mixed = any(re.fullmatch(r"-?[0-9]+", text) for text in texts)
        names, is_guessed = (None, False) if is_mixed else _names_for(table, texts, columns["scores"])
    count = 2 if is_multilabel else len(names) if names else None if scores is None else max(scores.size(1), 2)
    found = {name: _classes(table, name, *own, names, count, adapter.ignore_index) for name, own in distinct.items()}
    for name in answers:
        table.refuse(found[name].isnan(), name, "has no decision", "Fill in or drop those rows.")
    decided, target = (torch.stack([found[name] for name in own], 1) if own else None for own in (answers, labels))
    if scores is None:
        assert decided is not None
        count = count or max(2, 1 + int(torch.stack(list(found.values())).nan_to_num().max()))
        if count * len(decided) > _MOST_VALUES:
            raise ValueError(f"{table.name} has {count:,} classes in {len(decided):,} rows, which is too many to hold.")
        scores = decided if count == 2 else torch.zeros(len(decided), count).scatter_(1, decided.long(), 1.0)
    return Classes(scores, target, decided, adapter.class_names if is_multilabel else names, is_guessed, is_multilabel)


def _classes(
    table: Table,
    column: str,
    codes: object,
    texts: list[str],
    names: Sequence[str] | None,
    count: int | None,
    ignored: int | None,
) -> Tensor:
    """A name wins over a number. -1 marks a cell that is no class."""
    by_name = {folded(name): place for place, name in enumerate(names or ())}
    are_numbers = any(_number(name) is not None for name in by_name)
    by_name |= {str(_number(name)): place for name, place in by_name.items() if _number(name) is not None}

    def of(text: str) -> float:
        number = _number(text)
        if folded(text) in by_name or (number is not None and str(number) in by_name):
            return by_name.get(folded(text), by_name.get(str(number), -1))
        if is_missing(text) or (number is not None and number == ignored):
            return math.nan
        return number if number is not None and not are_numbers and 0 <= number < (count or _MOST_CLASSES) else -1

    found = torch.tensor([*map(of, texts), math.nan], dtype=torch.float64)[codes]  # type: ignore[index]
    expected = (
        listed(list(map(repr, names[:_MOST_NAMED])))
        if names
        else f"numbered from 0 to {(count or _MOST_CLASSES) - 1:,}"
    )
    advice = f"The classes are {expected}. Name others as `class_names` in `adapter`, or for values give its `task`."
    table.refuse(found < 0, column, "has no class", advice)
    return found
