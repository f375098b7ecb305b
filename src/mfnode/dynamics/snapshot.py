"""Detect that a user's function computes something else than before, such as after a change to its closure.

Compiled kernels and CUDA graphs hold the values that a function read when they were built. Whoever uses them
refreshes a `Snapshot` first, and rebuilds them if it has changed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from mfnode.dynamics.captured import ConstantRecorder
from mfnode.dynamics.user_function import UserFunction


class Probe(NamedTuple):
    """A function, and one point at which to call it."""

    function: UserFunction
    point: tuple[Tensor, ...]


class _Record(NamedTuple):
    """One call of a function."""

    operations: list[str]
    constants: list[bytes]  # so that a NaN equals itself
    requires_grad: bool


@dataclass(frozen=True)
class Snapshot:
    """The operations and constants of some functions, which determine them at every point."""

    probes: tuple[Probe, ...] = ()
    records: tuple[_Record, ...] = ()
    has_custom_backward: bool = False  # Python code in the backward pass can read a closure too
    change_count: int = 0

    @classmethod
    def take(cls, probes: Sequence[Probe]) -> "Snapshot":
        with torch.enable_grad():
            outputs = [probe.function(*_as_leaves(probe.point)) for probe in probes]
        nodes = (node for output in outputs for node in iterate_autograd_nodes(output))
        has_custom_backward = any(isinstance(node, torch.autograd.function.FunctionCtx) for node in nodes)
        records = tuple(_record(probe, has_custom_backward) for probe in probes)
        return cls(tuple(probes), records, has_custom_backward)

    def refresh(self) -> "Snapshot":
        """Return this snapshot if no function has changed, and otherwise a new one."""
        if tuple(_record(probe, self.has_custom_backward) for probe in self.probes) == self.records:
            return self
        return replace(self.take(self.probes), change_count=self.change_count + 1)

    def captures_gradients(self) -> bool:
        """Return whether a function's value depends on a captured tensor that requires a gradient."""
        return any(record.requires_grad for record in self.records)


def iterate_autograd_nodes(output: Tensor) -> Iterator[Any]:
    """Yield each node of the autograd graph of `output` once."""
    visited, stack = set(), [output.grad_fn]
    while stack:
        if (node := stack.pop()) is not None and node not in visited:
            visited.add(node)
            stack += (operand for operand, _ in node.next_functions)
            yield node


def _as_leaves(point: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(tensor.detach().requires_grad_() for tensor in point)


def _record(probe: Probe, includes_backward: bool) -> _Record:
    with torch.enable_grad():
        leaves = _as_leaves(probe.point) if includes_backward else ()
        with ConstantRecorder((*probe.point, *leaves)) as recorder:
            output = probe.function(*probe.point)
            if leaves and (total := probe.function(*leaves).sum()).requires_grad:
                # With tensors as its arguments, `grad` would disable the recorder during the backward pass.
                root, *inputs = map(get_gradient_edge, (total, *leaves))
                torch.autograd.grad(root, inputs, allow_unused=True)
    constants = [array.tobytes() for array in (np.array(recorder.scalars), *recorder.arrays)]
    return _Record(recorder.operations, constants, output.requires_grad)
