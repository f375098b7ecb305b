"""Let users' functions make and hold constants as on a CPU, and still run on a GPU.

There, a tensor from the host is an error, and `x.new_tensor(...)` is a copy that waits for the device, which
rules out a CUDA graph. So each constant is copied once, and later found again by its value.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Bits on the host, and their copy. None is ever dropped, since a CUDA graph may hold its address.
_copies: dict[tuple, list[tuple[Tensor, Tensor]]] = defaultdict(list)


def constants_on(device: torch.device) -> AbstractContextManager:
    return nullcontext() if device.type == "cpu" else _Constants(device)


def _copy(constant: Tensor, device: torch.device) -> Tensor:
    bits = constant.detach().flatten().contiguous().view(torch.uint8)  # so that a NaN equals itself
    known = _copies[constant.shape, constant.dtype, device]
    for theirs, copy in known:
        if torch.equal(bits, theirs):
            return copy
    known.append((bits.clone(), copy := constant.detach().to(device)))
    return copy


def _leaves(value: Any) -> list[Any]:
    return [leaf for each in value for leaf in _leaves(each)] if isinstance(value, list | tuple) else [value]


class _Constants(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, function: Callable, _: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), function.__name__
        if not any(map(self._is_there, _leaves([args, *kwargs.values()]))):
            return function(*args, **kwargs)
        if name == "new_tensor":
            function, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, **kwargs}
        if function in (torch.tensor, torch.as_tensor) and not any(map(self._is_there, _leaves(args))):
            return self._moved(function(*args, **kwargs | {"device": "cpu"}))
        if name in ("__getitem__", "__setitem__"):
            args = args[0], _as_tensors(args[1]), *args[2:]
        # What is written in place stays where it is: a write to its copy would be lost.
        kept = int(name == "__setitem__" or (name.endswith("_") and not name.endswith("__")))
        kwargs = {key: self._moved(value) for key, value in kwargs.items()}
        return function(*args[:kept], *self._moved(args[kept:]), **kwargs)

    def _is_there(self, value: Any) -> bool:
        place = value.device if isinstance(value, Tensor) else value
        return isinstance(place, torch.device) and place.type == self.device.type

    def _moved(self, value: Any) -> Any:
        """With a copy on the device, which the function may change, for each tensor from the host."""
        if type(value) in (list, tuple):
            return type(value)(map(self._moved, value))
        return _copy(value, self.device).clone() if isinstance(value, Tensor) and value.is_cpu else value


def _as_tensors(index: Any) -> Any:
    """torch would make a tensor on the host from a list of positions, as in x[[1, 0]]."""
    if isinstance(index, tuple):
        return tuple(map(_as_tensors, index))
    is_positions = isinstance(index, list) and index and all(isinstance(each, int) for each in index)
    return torch.tensor(index) if is_positions else index
