"""Counting what costs time on a GPU, without one: each operation is a launch, and some wait for the device."""

from collections import Counter

import lightning as L
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_WAITING = {
    *("_local_scalar_dense", "is_nonzero", "equal", "allclose", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive"),
}


class Operations(TorchDispatchMode):
    """``all`` and ``waiting`` count them by name. One waits if a value, or the size of its result, goes to the host."""

    def __init__(self):
        super().__init__()
        self.all, self.waiting = Counter(), Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        self.all[name] += 1
        by_flags = name.startswith("index") and isinstance(args[1], list) and any(map(_is_flags, args[1]))
        if name in _WAITING or by_flags or (name == "repeat_interleave" and kwargs.get("output_size") is None):
            self.wait(name)
        return func(*args, **kwargs)

    def wait(self, name):
        self.waiting[name] += 1

    def __enter__(self):
        self._lists = _ToPython(self).__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._lists.__exit__(*error)


class _ToPython(TorchFunctionMode):
    """On a CPU, these reach no operation."""

    def __init__(self, operations):
        super().__init__()
        self.operations = operations

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (torch.Tensor.tolist, torch.Tensor.numpy):
            self.operations.wait(func.__name__)
        return func(*args, **(kwargs or {}))


def _is_flags(index):
    return index is not None and index.dtype == torch.bool


class StepOperations(L.Callback):
    """Those of the last training step."""

    def on_train_batch_start(self, *args):
        self.counted = Operations().__enter__()

    def on_train_batch_end(self, *args):
        self.counted.__exit__(None, None, None)
