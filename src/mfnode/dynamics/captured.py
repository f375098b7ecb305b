"""The constants that a torch function captures: Python numbers and tensors that are not computed from its arguments.

A function that runs under `torch.vmap` cannot branch on its arguments, so its sequence of operations and these
constants determine it at every point.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_NUMBER_TYPES = (int, float, complex, np.number)


class ConstantRecorder(TorchFunctionMode):
    """Record the torch operations in a `with` block, and their constant arguments.

    Args:
        inputs: tensors that are not constants. Those of a `torch.func` transform need not be listed.
    """

    def __init__(self, inputs: Iterable[Tensor] = ()) -> None:
        super().__init__()
        # Each name, followed by its string arguments and the constants' shapes.
        self.operations: list[str] = []
        self.scalars: list[float] = []
        self.arrays: list[np.ndarray] = []
        self._known = {id(tensor): tensor for tensor in inputs}  # the references keep each id unique

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.operations.append(getattr(func, "__name__", ""))
        self._record(args)
        if kwargs:
            self._record(kwargs.values())
        result = func(*args, **kwargs) if kwargs else func(*args)
        for output in result if isinstance(result, tuple | list) else (result,):
            if isinstance(output, Tensor):
                self._known[id(output)] = output
        return result

    def _record(self, arguments: Iterable[Any]) -> None:
        """The most frequent cases come first, since this runs in each call of `Trainer.step`."""
        for argument in arguments:
            if argument is None or id(argument) in self._known:
                continue
            if isinstance(argument, _NUMBER_TYPES):
                self.scalars += float(argument.real), float(argument.imag)
            elif isinstance(argument, Tensor):
                if torch.func.debug_unwrap(argument) is argument:
                    self._known[id(argument)] = argument
                    self._record_array(_copy_to_numpy(argument))
            elif isinstance(argument, slice):
                self._record((argument.start, argument.stop, argument.step))
            elif isinstance(argument, list | tuple | range):
                self._record(argument)
            elif isinstance(argument, Mapping):
                self._record(argument.values())
            elif isinstance(argument, np.ndarray | np.bool_) and argument.dtype.kind in "biufc":
                self._record_array(np.asarray(argument))
            elif isinstance(argument, str):
                self.operations.append(argument)

    def _record_array(self, array: np.ndarray) -> None:
        self.operations.append(str(array.shape))
        parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
        self.arrays += [np.array(part, float).ravel() for part in parts]


def _copy_to_numpy(tensor: Tensor) -> np.ndarray:
    with torch._C._DisableFuncTorch():  # under torch.func.grad, a result would be a wrapper without storage
        dense = tensor.detach().to_dense()
        return dense.to("cpu", torch.complex128 if dense.is_complex() else torch.float64).numpy(force=True)
