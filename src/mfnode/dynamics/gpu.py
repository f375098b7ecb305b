"""Work on a GPU: stay within its memory, launch small kernels as one graph, and copy out while it computes."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mfnode.errors import UserError

log = logging.getLogger("mfnode")


class OutOfDeviceMemory(UserError):
    """Even the smallest slice does not fit."""


@dataclass
class Halving:
    """The size of a slice of work, which is halved whenever the device runs out of memory, and stays so."""

    of: str  # what a slice counts, such as samples
    most: int | None = None

    def run[Result](self, work: Callable[[int], Result], size: int) -> Result:
        """`work(size)`, or with a smaller size. Work that fails must leave nothing changed."""
        size = min(size, self.most or size)
        while True:
            try:
                return work(size)
            except (torch.OutOfMemoryError, OutOfDeviceMemory):
                pass  # the traceback holds the failed work's tensors until this block ends
            if size <= 1:
                self.most = None  # a caller that halves something else then starts afresh
                raise OutOfDeviceMemory(
                    "the GPU ran out of memory even on the smallest slice. Stop other programs that use it, "
                    "lower network.particles, network.blocks, network.layers or data.samples, or set "
                    "compute.device: cpu."
                )
            size = self.most = (size + 1) // 2
            log.warning("The GPU ran out of memory. Going on with %s in slices of %d.", self.of, size)


def is_launch_bound(like: Tensor, numbers: int) -> bool:
    """Whether a kernel over this many numbers ends before Python has launched the next, in some 10 µs."""
    return like.is_cuda and numbers <= 2**22


def _capture(work: Callable[[], Tensor]) -> tuple[Tensor, Callable[[], None]]:
    """Where `work` leaves its result, and a function that launches all of it again."""
    work()  # constants are copied to the device, and libraries start
    before, side = torch.cuda.get_sync_debug_mode(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    try:
        with warnings.catch_warnings(action="ignore"), torch.cuda.stream(side):
            # A wait for the device then fails here, and not in the capture.
            torch.cuda.set_sync_debug_mode("error")
            work()
    finally:
        torch.cuda.set_sync_debug_mode(before)
        torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        result = work()
    return result, graph.replay


def graphed(function: Callable[..., Tensor], *example: Tensor) -> Callable[..., Tensor]:
    """`function` for arguments shaped like the example, as a CUDA graph. A call overwrites the last result.

    It is `function` itself if the capture fails, or if the graph then gives other numbers on new arguments.
    """
    inputs = [tensor.clone() for tensor in example]

    def replay(*arguments: Tensor) -> Tensor:
        for held, argument in zip(inputs, arguments, strict=True):
            held.copy_(argument)
        launch()
        return result

    try:
        result, launch = _capture(lambda: function(*inputs))
        others = [tensor * 0.75 for tensor in example]
        wanted = function(*others)
        if (replay(*others) - wanted).norm() <= 100 * torch.finfo(wanted.dtype).eps * wanted.norm():
            return replay
        reason = "it gave other numbers"
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
    log.info("Training without a CUDA graph: %s", reason)
    return function


def download(tensors: dict[str, Tensor]) -> Callable[[], dict[str, np.ndarray]]:
    """Start copying tensors that will not change to the host. The function that is returned waits for them."""
    if not any(tensor.is_cuda for tensor in tensors.values()):
        return lambda: {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        copies = {name: tensor.to("cpu", non_blocking=True) for name, tensor in tensors.items()}
    for tensor in tensors.values():
        tensor.record_stream(side)  # its memory is not reused before the copy ends
    done = side.record_event()

    def arrays() -> dict[str, np.ndarray]:
        done.synchronize()
        return {name: copy.numpy().copy() for name, copy in copies.items()}  # out of page-locked memory

    return arrays
