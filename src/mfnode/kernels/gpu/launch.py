"""Hand generated source to Triton, and start it on a GPU or, with TRITON_INTERPRET=1, in its interpreter."""

import hashlib
import inspect
import linecache
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from mfnode.kernels.gpu import is_interpreted
from mfnode.kernels.gpu.walk import LIBRARY

# Unless it is offered every register, the assembler spills a few to fit one more program on a multiprocessor.
_REGISTERS = 255


def covering(count: int, size: int) -> int:
    """How many pieces of this size it takes."""
    return -(-count // size)


def tile_rows(on_a_gpu: int) -> int:
    """The interpreter pays for each program, so its tiles are taller. No sum depends on a tile's height."""
    return 128 if is_interpreted() else on_a_gpu


def _by_torch(name: str) -> Callable[..., Any]:
    """The interpreter cannot call CUDA's maths library, so there torch's function stands in."""

    def call(*tiles: Any) -> Any:
        values = getattr(torch, name)(*(torch.tensor(tile.handle.data) for tile in tiles))
        handle = tiles[0].handle.clone()
        handle.data = values.numpy()
        return tl.tensor(handle, tl.block_type(tiles[0].dtype, list(values.shape)))

    return call


@cache
def _function(source: str, interpreted: bool) -> Any:
    """No argument's value or alignment is compiled in, so the binary that was checked serves every shape."""
    file = f"<mfnode kernel {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file  # Triton reads it there
    names: dict[str, Any] = {"__name__": __name__, "tl": tl, "libdevice": libdevice}
    if interpreted:
        library = {theirs: _by_torch(name) for name, theirs in LIBRARY.items()}
        names["libdevice"] = SimpleNamespace(**library, fast_dividef=library["div_rn"])
        names["add"] = tl.standard._sum_combine  # the only addition that it does not reduce entry by entry
    else:
        names["add"] = triton.jit(_add)
    defined: dict[str, Any] = {}
    exec(compile(source, file, "exec"), names, defined)
    (function,) = defined.values()
    varying = [name for name in inspect.signature(function).parameters if name.islower()]
    return triton.jit(function, do_not_specialize=varying, do_not_specialize_on_alignment=varying)


def _add(a, b):  # type: ignore[no-untyped-def]
    return a + b


def launch(
    source: str, grid: tuple[int, ...], tensors: list[Tensor], numbers: list[int], **options: int
) -> None:
    """`options` are the kernel's constants, in capitals, and Triton's own."""
    if tensors[0].is_meta:  # there are no values to compute
        return
    options = {"maxnreg": _REGISTERS, "enable_fp_fusion": True} | options
    with np.errstate(all="ignore"):  # the interpreter computes in NumPy, where a GPU would not warn
        _function(source, is_interpreted())[grid](*tensors, *numbers, **options)
