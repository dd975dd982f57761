"""Weights that come into being after ``__init__``: in ``setup()``, or at a lazy layer's first call.

They belong to the initialisation, while what is drawn around them does not: a split is the same for all members,
and dropout is training noise. So these draws alone are taken from a stream of their own.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks
from torch.nn.parameter import is_lazy

from ..._checks import warn
from ..._compat import OperatorMode
from ...numerics import derive, forked_rng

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
        with OperatorMode(draws.run), hooks.register_module_parameter_registration_hook(draws.note_parameter):
            yield
        draws.redraw_weights()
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
                for register in (hooks.register_module_forward_pre_hook, hooks.register_module_forward_hook):
                    own_stream.enter_context(register(lambda *_: own_stream.close()))
                type(weight).materialize(weight, *args, **kwargs)

            for weight in lazy:
                vars(weight)["materialize"] = partial(materialize, weight)
            try:
                yield
            finally:
                for weight in lazy:
                    del vars(weight)["materialize"]


class _Formula(NamedTuple):
    """How a tensor came from random numbers, such as ``0.1 * torch.randn(8)``, and a way to draw it again."""

    memory: torch.UntypedStorage  # held, so that no other tensor gets its address
    again: Callable[[], Tensor]
    length: int


class _SetupDraws:
    """Sends each draw of ``setup()`` to the member's own stream if it is for a weight.

    That is known at once of a draw into a parameter, and of ``torch.nn.init``, which fills with gradients off. Of
    ``nn.Parameter(torch.randn(8))`` it is known only afterwards, so formulas are kept to draw those again.
    """

    def __init__(self, module: nn.Module, own_stream: Callable[[], Any]) -> None:
        self._module, self._own_stream = module, own_stream
        self._old_layers, self._weights = set(module.modules()), list(module.parameters())
        self._formulas: dict[int, dict[Any, _Formula]] = {}

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = operator.overloadpacket.__name__
        random = torch.Tag.nondeterministic_seeded in operator.tags and kwargs.get("generator") is None
        random = random and name.removesuffix("_") not in ("randperm", "randint", "random", "multinomial")
        sources = {place: formula for place, arg in enumerate(args) if (formula := self._formula_of(arg))}
        if in_place := name.endswith("_") and _is_plain(args[0]):
            self._formulas.pop(_memory(args[0]), None)
        if not random and not sources:
            result = operator(*args, **kwargs)
            if name == "new_empty" and self._is_weight(args[0]):  # where `orthogonal_` draws
                self._weights.append(result)
            return result
        into_weight = in_place and self._is_weight(args[0])
        if (random and into_weight) or (name in ("uniform_", "normal_") and not torch.is_grad_enabled()):
            with self._own_stream():
                return operator(*args, **kwargs)
        if into_weight and name == "copy_" and 1 in sources:
            with self._own_stream():
                return operator(args[0], sources[1].again(), *args[2:], **kwargs)
        kept = (args[0].clone(), *args[1:]) if in_place else args

        def again() -> Tensor:
            values = [sources[place].again() if place in sources else arg for place, arg in enumerate(kept)]
            return operator(*(values[0].clone(), *values[1:]) if in_place else values, **kwargs)

        result = operator(*args, **kwargs)
        length = 1 + max((source.length for source in sources.values()), default=0)
        keeps_size = _is_plain(result) and all(args[place].numel() == result.numel() for place in sources)
        if keeps_size and not into_weight and length <= _LONGEST_FORMULA:
            formula = _Formula(result.untyped_storage(), cache(again), length)
            self._formulas.setdefault(_memory(result), {})[_place(result)] = formula
        return result

    def note_parameter(self, layer: nn.Module, name: str, parameter: nn.Parameter) -> None:
        """A new layer's constructor may go on to scale its parameter, or to build on it."""
        self._weights.append(parameter)
        if layer not in self._old_layers:
            self._redraw(parameter)

    def redraw_weights(self) -> None:
        """The trained parameters, and every tensor of a new layer, such as a random projection."""
        new = [layer for layer in self._module.modules() if layer not in self._old_layers]
        held = [value for layer in new for value in (*layer.buffers(recurse=False), *vars(layer).values())]
        for value in (*(p for p in self._module.parameters() if p.requires_grad), *held):
            self._redraw(value)

    def _redraw(self, value: Any) -> None:
        if formula := self._formula_of(value):
            with self._own_stream(), torch.no_grad():
                value.data = formula.again()
            self._formulas.pop(_memory(value), None)

    def _formula_of(self, value: Any) -> _Formula | None:
        if not self._formulas or not _is_plain(value):
            return None
        return self._formulas.get(_memory(value), {}).get(_place(value))

    def _is_weight(self, tensor: Tensor) -> bool:
        memories = (_memory(weight) for weight in self._weights if _is_plain(weight))
        return type(tensor) is nn.Parameter or (_is_plain(tensor) and _memory(tensor) in memories)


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
                f"`{name}`, which `setup()` builds, starts equal in all members. If it is meant to be random, fill the "
                "parameter with `torch.nn.init`: other draws in `setup()` count as a split, the same for all."
            )
            return
