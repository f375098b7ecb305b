"""The one way in which training calls a user's phi, cost, potential or activation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_leaves, tree_map_only


class UserFunction:
    """Call `function` so that it cannot affect its caller, and does not depend on the state it was defined in.

    It receives copies of its arguments, so an in-place operation changes only its own copy. A tensor that it creates
    without a dtype has the dtype of the arguments. It may capture tensors that were created in inference mode.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.__wrapped__ = function
        self._captures_inference_tensors = False

    def __call__(self, *arguments: Tensor) -> Tensor:
        if not self._captures_inference_tensors:
            try:
                return self._call_on_copies(arguments)
            except RuntimeError as error:
                if "inference tensor" not in str(error).lower():  # torch has no exception class for this
                    raise
            self._captures_inference_tensors = True
        with _InferenceTensorCopies():
            return self._call_on_copies(arguments)

    def _call_on_copies(self, arguments: tuple[Tensor, ...]) -> Tensor:
        copies = [argument.clone() for argument in arguments]
        if copies[0].dtype != torch.float64:
            return self.__wrapped__(*copies)
        with _Float64Factories():
            return self.__wrapped__(*copies)


class _InferenceTensorCopies(TorchFunctionMode):
    """Replace each inference tensor by a normal copy, which autograd may save for the backward pass."""

    def __torch_function__(self, function: Callable, _: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name = function.__name__
        # A write to a copy would be lost, so the target of an in-place operation is not replaced.
        first = int(name == "__setitem__" or (name.endswith("_") and not name.endswith("__")))
        inputs, kwargs = tree_map_only(Tensor, copy_if_inference, (args[first:], kwargs or {}))
        return function(*args[:first], *inputs, **kwargs)


def copy_if_inference(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.is_inference() else tensor


class _Float64Factories(TorchFunctionMode):
    """Make float64 the default dtype of `torch.zeros`, `torch.tensor` and the like, in this thread only."""

    def __torch_function__(self, function: Callable, _: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if function not in _device_constructors() or kwargs.get("dtype") or result.dtype != torch.float32:
            return result
        if any(isinstance(leaf, Tensor | np.ndarray) for leaf in tree_leaves(args)):
            return result  # the dtype is that of the data, and not the default
        return function(*args, **kwargs | {"dtype": torch.float64})
