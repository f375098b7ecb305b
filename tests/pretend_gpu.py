"""A device that holds values and is as strict as a GPU: no operation may mix it with the host, nor may NumPy read it.

It calls itself `meta`, the one other device that every build of torch knows.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mfnode.training import build, devices

DEVICE = torch.device("meta")
_MAY_MIX = {"copy_", "index", "index_put", "index_put_", "_index_put_impl_"}  # with positions from the host


class There(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        made = Tensor._make_wrapper_subclass(cls, values.shape, **layout, dtype=values.dtype, device=DEVICE)
        made.held = values
        return made

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("a tensor has outlived its device")

    def tolist(self):
        return self.held.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert a GPU's tensor to numpy. Use Tensor.cpu() first")
        return self.held.numpy(force=True)


class _Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.there = 0  # how many operations ran on the device

    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), operation.overloadpacket.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        is_there = any(isinstance(tensor, There) for tensor in tensors)
        if not is_there and kwargs.get("device") != DEVICE:
            return operation(*args, **kwargs)
        may_mix = name == "copy_" or (name in _MAY_MIX and isinstance(args[0], There))
        if is_there and not may_mix and any(tensor.is_cpu and tensor.ndim for tensor in tensors):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if kwargs.get("device"):
            is_there, kwargs["device"] = kwargs["device"] == DEVICE, torch.device("cpu")
        self.there += 1
        plain_args, plain_kwargs = tree_map_only(There, lambda tensor: tensor.held, (args, kwargs))
        result = operation(*plain_args, **plain_kwargs)
        if name == "_to_copy":
            result = result.clone()
        if operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags:
            return kwargs.get("out", args[0])
        return tree_map_only(Tensor, There, result) if is_there else result


class _Literals(TorchFunctionMode):
    """torch would drop the values of a literal that is made on `meta`."""

    def __torch_function__(self, function, _, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is Tensor.new_tensor and args[0].is_meta:
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        return function(*args, **kwargs)


@contextmanager
def pretend_gpu():
    """`compute.device: cuda` and `auto` then mean this device. It counts its operations in `there`."""
    with (
        patch.object(devices, "_gpu", lambda of_its_own: DEVICE),
        patch.dict(build._NUMBERS_IN_A_BATCH, meta=2**10),
        _Literals(),
        _Operations() as operations,
    ):
        yield operations
