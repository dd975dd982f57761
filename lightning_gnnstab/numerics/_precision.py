"""Float32 with all its digits, whatever has been switched on to speed training up."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.backends import cuda, cudnn, mkldnn

_OF_A_CPU: tuple[Any, ...] = ()
_OF_A_GPU: tuple[Any, ...] = ()
if hasattr(mkldnn, "matmul"):  # from torch 2.9 on, each kind of operation has a switch of its own
    _OF_A_CPU = mkldnn.matmul, mkldnn.conv, mkldnn.rnn  # type: ignore[attr-defined]
    _OF_A_GPU = cuda.matmul, cudnn.conv, cudnn.rnn  # type: ignore[attr-defined]
_COARSE = {"tf32": torch.float16, "bf16": torch.bfloat16}  # TF32 has the digits of float16


def _precisions(device: torch.device) -> list[str]:
    """What float32 is rounded to in products, in convolutions and in recurrent layers."""
    if _OF_A_CPU:
        return [backend.fp32_precision for backend in (_OF_A_CPU if device.type == "cpu" else _OF_A_GPU)]
    if device.type == "cpu":
        return ["bf16" if torch.get_float32_matmul_precision() == "medium" else "ieee", "ieee", "ieee"]
    return ["tf32" if on else "ieee" for on in (cuda.matmul.allow_tf32, cudnn.allow_tf32, cudnn.allow_tf32)]


def _put_back(precisions: dict[Any, str]) -> None:
    for backend, precision in precisions.items():
        backend.fp32_precision = "none"  # it may have followed a more general switch
        if backend.fp32_precision != precision:
            backend.fp32_precision = precision


def rounding_of(device: torch.device, dtypes: Iterable[torch.dtype], convolves: bool) -> float:
    """The relative error of one product of weights of these types, as autocast and TF32 are set now."""
    types = list(dtypes) or [torch.float32]
    if torch.float32 in types:
        types += [torch.get_autocast_dtype(device.type)] if torch.is_autocast_enabled(device.type) else []
        types += [_COARSE[name] for name in _precisions(device)[: 1 + convolves] if name in _COARSE]
    return max(torch.finfo(dtype).eps for dtype in types)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Without TF32 or bfloat16 inside products and convolutions, which round a thousand times more coarsely."""
    backends = *_OF_A_CPU, *_OF_A_GPU
    with ExitStack() as stack:
        if any(name in _COARSE for name in _precisions(device)):
            stack.callback(_put_back, {backend: backend.fp32_precision for backend in backends})
            # A model may read torch's older switches, which raises unless they agree with the newer ones.
            with suppress(RuntimeError):
                stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
                torch.set_float32_matmul_precision("highest")
            with suppress(RuntimeError):
                stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
                cudnn.allow_tf32 = False
            for backend in backends:
                backend.fp32_precision = "ieee"
        yield
