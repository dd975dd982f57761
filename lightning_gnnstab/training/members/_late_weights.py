"""Weights that come into being after ``__init__``: in ``setup()``, or at a lazy layer's first call.

They belong to the initialisation, while what is drawn around them does not: a split is the same for all members,
and dropout is training noise. So these draws alone are taken from a stream of their own.
"""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, takewhile
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.parameter import is_lazy

from ..._checks import warn
from ..._compat import OperatorMode, tree_map_only
from ...numerics import derive, forked_rng

BUILDING_HOOKS = ("setup", "configure_model")
_LONGEST_FORMULA = 16


class LateWeights:
    """One member's stream for them.

    Attributes:
        built: The names of the parameters that :meth:`building` has seen appear.
    """

    def __init__(self, init_seed: int) -> None:
        self._seed, self._state = derive(init_seed, "late"), None
        self._lazy: list[Any] = []
        self.built: list[str] = []

    @contextmanager
    def drawing(self, device: torch.device) -> Iterator[None]:
        """Draw from this stream, which goes on where it left off."""
        with forked_rng(device, self._seed):
            if self._state is not None:
                torch.set_rng_state(self._state)
            yield
            self._seed, self._state = derive(self._seed), torch.get_rng_state()  # type: ignore[assignment]

    @contextmanager
    def building(self, module: nn.Module, device: torch.device) -> Iterator[None]:
        """Around one of the ``BUILDING_HOOKS``."""
        before = dict(module.named_parameters())
        draws = _SetupDraws(module, partial(self.drawing, device))
        with OperatorMode(draws.run):
            yield
        draws.redraw_parameters()
        self.built += [name for name, p in module.named_parameters() if before.get(name) is not p]

    def find_lazy(self, module: nn.Module) -> None:
        self._lazy = list(filter(is_lazy, chain(module.parameters(), module.buffers())))

    @contextmanager
    def materializing(self, device: torch.device) -> Iterator[None]:
        """Use this stream from when a lazy weight gets its shape until a layer is next entered or left."""
        self._lazy = lazy = list(filter(is_lazy, self._lazy))
        if not lazy:
            yield
            return
        with ExitStack() as own_stream:

            def materialize(weight: Any, *args: Any, **kwargs: Any) -> None:
                own_stream.close()
                own_stream.enter_context(self.drawing(device))
                for register in (register_module_forward_pre_hook, register_module_forward_hook):
                    own_stream.enter_context(register(lambda *_: own_stream.close()))
                type(weight).materialize(weight, *args, **kwargs)

            for weight in lazy:
                vars(weight)["materialize"] = partial(materialize, weight)
            try:
                yield
            finally:
                for weight in lazy:
                    del vars(weight)["materialize"]


@dataclass(frozen=True)
class _Formula:
    """How a tensor came from random numbers, such as ``0.1 * torch.randn(8)``, and a way to draw it again."""

    tensor: Tensor
    again: Callable[[], Tensor]
    length: int


class _SetupDraws:
    """Sends each draw of ``setup()`` to the member's own stream if it is for a weight.

    That is known at once inside a layer's constructor or an initialiser, and for a draw into a parameter. Of
    ``nn.Parameter(torch.randn(8))`` it is known only afterwards, so formulas are kept to draw those again.
    """

    def __init__(self, module: nn.Module, own_stream: Callable[[], Any]) -> None:
        self._module, self._own_stream = module, own_stream
        self._outside = {frame for frame, _ in traceback.walk_stack(inspect.currentframe())}
        self._formulas: dict[int, dict[Any, _Formula]] = {}

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = operator.overloadpacket.__name__
        random = torch.Tag.nondeterministic_seeded in operator.tags and kwargs.get("generator") is None
        random = random and name.removesuffix("_") not in ("randperm", "randint", "random", "multinomial")
        written = args[0] if name.endswith("_") and args and _is_plain(args[0]) else None
        sources = [formula for formula in map(self._formula_of, args) if formula is not None]
        if not random and not sources:
            self._forget(written)
            return operator(*args, **kwargs)
        into_parameter = written is not None and self._is_parameter(written)
        if random and (into_parameter or self._in_initialiser()):
            self._forget(written)
            with self._own_stream():
                return operator(*args, **kwargs)
        operands = tree_map_only(Tensor, lambda value: self._operand(value, value is written), args)
        if into_parameter and name == "copy_":
            with self._own_stream():
                return operator(written, operands[1](), *args[2:], **kwargs)

        def again() -> Tensor:
            values = tree_map_only(partial, lambda operand: operand(), operands)
            return operator(*values if written is None else (values[0].clone(), *values[1:]), **kwargs)

        result = operator(*args, **kwargs)
        self._forget(written)
        length = 1 + max((source.length for source in sources), default=0)
        keeps_size = _is_plain(result) and all(source.tensor.numel() == result.numel() for source in sources)
        if keeps_size and not into_parameter and length <= _LONGEST_FORMULA:
            self._formulas.setdefault(_memory(result), {})[_place(result)] = _Formula(result, cache(again), length)
        return result

    def redraw_parameters(self) -> None:
        for parameter in self._module.parameters():
            if parameter.requires_grad and (formula := self._formula_of(parameter)):
                with self._own_stream(), torch.no_grad():
                    parameter.data = formula.again()

    def _operand(self, value: Tensor, overwritten: bool) -> Callable[[], Tensor]:
        formula = self._formula_of(value)
        if formula is not None:
            return partial(formula.again)
        return partial(lambda kept: kept, value.clone() if overwritten else value)

    def _formula_of(self, value: Any) -> _Formula | None:
        if not self._formulas or not _is_plain(value):
            return None
        return self._formulas.get(_memory(value), {}).get(_place(value))

    def _forget(self, written: Tensor | None) -> None:
        if written is not None:
            self._formulas.pop(_memory(written), None)

    def _is_parameter(self, tensor: Tensor) -> bool:
        memory = _memory(tensor)
        return type(tensor) is nn.Parameter or any(
            _is_plain(p) and _memory(p) == memory for p in self._module.parameters()
        )

    def _in_initialiser(self) -> bool:
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        return any(map(_initialises, takewhile(lambda frame: frame not in self._outside, frames)))


def _initialises(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name in ("__init__", "reset_parameters") and code.co_argcount:
        return isinstance(frame.f_locals.get(code.co_varnames[0]), nn.Module)
    return frame.f_globals is vars(nn.init)


def _is_plain(value: Any) -> bool:
    dense = type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_nested
    return dense and value.is_floating_point()


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _place(tensor: Tensor) -> Any:
    return tensor.storage_offset(), tuple(tensor.shape), tensor.stride()


def warn_if_built_alike(first: nn.Module, second: nn.Module, built: list[str]) -> None:
    """For weights from ``setup()`` that look drawn and yet are equal, as NumPy's would be."""
    ours, theirs = dict(first.named_parameters()), dict(second.named_parameters())
    for name in built:
        weight, other = ours.get(name), theirs.get(name)
        if weight is None or other is None or is_lazy(weight) or is_lazy(other) or not weight.requires_grad:
            continue
        if len(weight.detach().unique()) > 2 and torch.equal(weight, other):
            warn(
                f"`{name}`, which `setup()` builds, starts equal in all members. If it is meant to be random, fill it "
                "with `torch.nn.init`: other draws in `setup()` are taken for a split, and are the same for all."
            )
            return
