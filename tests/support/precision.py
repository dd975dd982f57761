"""Torch's switches for the precision of float32."""

from contextlib import contextmanager, suppress
from functools import reduce

import torch

NEWER_SWITCHES = ("", "cudnn", "cuda.matmul", "mkldnn.matmul") if torch.__version__ >= "2.9" else ()


def backend(name):
    return reduce(getattr, filter(None, name.split(".")), torch.backends)


def switches():
    """The newer ones, and the older ones, which raise once they disagree with those."""
    names = (*NEWER_SWITCHES, "cudnn.conv", "cudnn.rnn", "mkldnn.conv", "mkldnn.rnn") if NEWER_SWITCHES else ()
    found = {name: backend(name).fp32_precision for name in names}
    with suppress(RuntimeError):
        found["older matmul"] = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        found["older cudnn"] = torch.backends.cudnn.allow_tf32
    return found


@contextmanager
def coarsely(switch):
    """With a newer switch at TF32, or the older one for products at ``"high"`` or ``"medium"``."""
    if switch in NEWER_SWITCHES:
        backend(switch).fp32_precision = "tf32"
    else:
        torch.set_float32_matmul_precision(switch)
    yield
    torch.set_float32_matmul_precision("highest")
    for name in NEWER_SWITCHES:
        backend(name).fp32_precision = "none"
