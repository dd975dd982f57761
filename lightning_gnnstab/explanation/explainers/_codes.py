"""Scaling features that are codes. Half a code means nothing, so the scale follows it to the floats it becomes."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..._compat import tree_map_only, without_subclass_rules

_REARRANGING = {
    *("getitem", "select", "narrow", "index_select", "unbind", "split", "chunk", "tensor_split"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "t", "T", "transpose", "permute", "contiguous", "clone"),
}
_CASTS = {"to", "type", "type_as", "long", "int", "float", "double", "half", "bfloat16"}
_ARITHMETIC = {"add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "div", "truediv", "log", "log1p"}
_ELEMENTWISE = {
    *(_ARITHMETIC | _CASTS),
    *("clamp", "clamp_min", "clamp_max", "clip", "minimum", "maximum", "where", "masked_fill", "abs", "detach"),
    *("floordiv", "floor_divide", "mod", "remainder", "eq", "ne", "lt", "le", "gt", "ge", "bool"),
}


class Scaled(Tensor):
    """Features with a scale for each entry. Floats have it applied; integers carry it until they turn into floats.

    That is at an embedding, a one-hot encoding, a lookup in a table, or a cast. Floats that are cast to integers are
    codes too, and get their own values back first.
    """

    unscaled: Tensor
    scale: Tensor | None
    """``None`` once an entry is no longer made of one feature."""

    @classmethod
    def of(cls, values: Tensor, unscaled: Tensor, scale: Tensor | None) -> "Scaled":
        scaled = values.as_subclass(cls)
        scaled.unscaled, scaled.scale = unscaled, scale
        return scaled

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with without_subclass_rules():
            return _follow(func, args, kwargs or {})


def _name_of(func: Any) -> str:
    """Without the underscores of an operator or an operation in place."""
    return (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")


def _scaled_among(values: Any) -> Iterator[Scaled]:
    for value in values:
        if isinstance(value, Scaled):
            yield value
        elif isinstance(value, list | tuple):
            yield from _scaled_among(value)


def _follow(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    out, name = func(*args, **kwargs), _name_of(func)
    inputs = list(_scaled_among([*args, *kwargs.values()]))
    parts = out if isinstance(out, tuple) else (out,)
    if not parts or not isinstance(parts[0], Tensor) or name.endswith("_like") or name.startswith("new"):
        return out
    is_own = len(args) > 0 and args[0] is inputs[0]
    if name in _CASTS:
        return _cast(inputs[0], out) if is_own else out
    if name in _REARRANGING and is_own and len(inputs) == 1 and inputs[0].scale is not None:
        unscaled, scale = (func(v, *args[1:], **kwargs) for v in (inputs[0].unscaled, inputs[0].scale.contiguous()))
        return tuple(map(Scaled.of, out, unscaled, scale)) if parts is out else Scaled.of(out, unscaled, scale)

    codes = [each for each in inputs if not each.is_floating_point()]
    if not codes:
        if out is inputs[0]:  # changed in place
            out.scale = None
        return Scaled.of(out, out, None) if name == "argmax" else out
    if parts is out:
        return type(out)([_lost(name, part) for part in parts])
    index = args[1] if name == "getitem" else None
    index = index[0] if isinstance(index, tuple) and len(index) == 1 else index  # as older versions of torch pass it
    is_lookup = index is codes[0] and codes[0].dtype != torch.bool
    is_lookup |= name == "index_select" and (args[1] if len(args) > 1 else kwargs["dim"]) == 0
    if name in ("embedding", "one_hot") or (is_lookup and not is_own):
        return _looked_up(name, codes[0], out)
    if out.is_floating_point() and name in (*_ARITHMETIC, "cat", "concat", "stack"):
        args, kwargs = tree_map_only(Scaled, lambda each: _cast(each, each.to(out.dtype)), (args, kwargs))
        return func(*args, **kwargs)
    scale = codes[0].scale
    is_one_feature = scale is not None and scale.shape == out.shape and all(each.scale is scale for each in codes)
    if name in _ELEMENTWISE and is_one_feature and not out.is_floating_point():
        return Scaled.of(out, out, scale)
    return _lost(name, out)


def _cast(source: Scaled, out: Tensor) -> Tensor:
    if out is source:
        return out
    unscaled = source.unscaled.to(out)
    if not out.is_floating_point():
        return Scaled.of(unscaled, unscaled, source.scale)
    if source.is_floating_point():
        return Scaled.of(out, unscaled, source.scale)
    return _lost("float", out) if source.scale is None else Scaled.of(out * source.scale.to(out), out, source.scale)


def _looked_up(name: str, codes: Scaled, rows: Tensor) -> Tensor:
    if codes.scale is None:
        return _lost(name, rows)
    scale = codes.scale.reshape(*codes.shape, *[1] * (rows.dim() - codes.dim()))
    if rows.is_floating_point():
        return rows * scale.to(rows.dtype)
    return Scaled.of(rows, rows, scale.expand_as(rows))


def _lost(name: str, out: Tensor) -> Tensor:
    if out.is_floating_point():
        raise ValueError(
            f"The model's integer features cannot be followed to their embeddings: `{name}` gets codes that were "
            "made of several features, or uses them for something else than a value. Embed each column on its own, or "
            "encode the features as floats before the model. Explanations of edges need neither."
        )
    return Scaled.of(out, out, None)
