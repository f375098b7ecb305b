"""Give a field the backend that `compute.kernels` asks for. Where none can be made, plain torch carries on."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.backend import Backend
from mfnode.dynamics.fields import Field, Means
from mfnode.kernels.formula import NotAFormula

log = logging.getLogger("mfnode")
MAX_RECOMPILATIONS = 2  # each takes as long as thousands of small steps


class Signature(NamedTuple):
    """What a backend is made for. It takes any number of systems, samples and particles."""

    device: torch.device
    dtype: torch.dtype
    state: int  # d
    params: int  # p
    targets: int  # the last size of zeta

    def random(self, seed: int = 0) -> Callable[..., Tensor]:
        """A function from sizes to standard normals, for trials."""
        rng = np.random.default_rng(seed)
        return lambda *shape: torch.from_numpy(rng.standard_normal(shape)).to(self.device, self.dtype)


class Accelerated(Field):
    """A field, with a backend for each signature that it meets."""

    def __init__(self, definition: Field, kernels: str) -> None:
        self.definition, self.kernels, self.outer = definition, kernels, definition.outer
        self._backends: dict[tuple, Backend | None] = {}

    def __reduce__(self) -> tuple:
        return Accelerated, (self.definition, self.kernels)  # machine code stays in its process

    def mean(self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor) -> Means:
        return self.definition.mean(t, x, cloud, weight, zeta)

    def footprint(self, x: Tensor, particles: int) -> int:
        return self.definition.footprint(x, particles)

    def backend(self, x: Tensor, cloud: Tensor, zeta: Tensor) -> Backend | None:
        key = x.device, x.dtype, x.shape[-1], cloud.shape[-1], zeta.shape[-1]
        if key not in self._backends:
            self._backends[key] = self._made(Signature(*key))
        return self._backends[key]

    def _made(self, signature: Signature) -> Backend | None:
        from mfnode.kernels import gpu

        # What a GPU's run evaluates on the CPU afterwards takes the CPU's kernels.
        can_insist = signature.device.type != "cpu" or gpu.is_interpreted()
        if signature.device.type == "cuda" or (self.kernels == "triton" and can_insist):
            return gpu.backend(self.definition, signature, insist=self.kernels == "triton")
        if signature.device.type != "cpu":
            return None
        try:
            from mfnode.kernels.cpu.backend import backend

            return backend(self.definition, signature)
        except Exception as error:  # a fault in the user's code itself is raised again by `mean`
            reason = error if isinstance(error, NotAFormula) else f"following it raised {error!r:.200}"
            log.info("Your function is not compiled, and runs more slowly on autograd: %s.", reason)
            return None


def accelerated(field: Field, kernels: str = "auto", change_count: int = 0) -> Field:
    """`kernels` is auto, torch or triton. Nothing is compiled until the field is used.

    `change_count` is how often the user's functions have changed. Those that keep changing are left to autograd.
    """
    if kernels != "torch" and change_count == MAX_RECOMPILATIONS + 1:
        log.warning("Your functions keep changing, so they now run on autograd and are not compiled again.")
    return field if kernels == "torch" or change_count > MAX_RECOMPILATIONS else Accelerated(field, kernels)


def pair_operations(field: Field, dtype: torch.dtype, state: int, params: int, targets: int) -> int | None:
    """What a field costs on the CPU for each sample and particle, or None if it does not compile."""
    backend = Accelerated(field, "auto").backend(
        *(torch.empty(size, dtype=dtype) for size in (state, params, targets))
    )
    return backend.pair_operations if backend else None


def require_agreement(backend: Backend, field: Field, signature: Signature) -> None:
    """Raise `NotAFormula` unless the backend gives autograd's numbers at some trial points."""
    normal = signature.random(1)
    # Most systems have one sample and one particle, so that a NaN spoils only its own.
    for depth, samples, particles in ((0, 1, 1), (0.4, 1, 1), (1, 1, 1), (0.7, 2, 3)):
        x, p = normal(32, samples, signature.state), normal(32, samples, signature.state)
        cloud, zeta = normal(32, particles, signature.params), normal(32, samples, signature.targets)
        point, w = (x.new_full((), depth), x, cloud, None, zeta), normal(samples)
        ours, theirs = (
            (*means, *pullback(p, w))
            for means, pullback in (backend.linearise(*point), field.by_autograd(*point))
        )
        for a, b in zip(ours, theirs, strict=True):
            if a is not None and b is not None:
                require_close(a, b)


def require_close(compiled: Tensor, plain: Tensor) -> None:
    tolerance = 1e4 * torch.finfo(plain.dtype).eps
    if not torch.allclose(compiled, plain, tolerance, tolerance, equal_nan=True):
        raise NotAFormula("the compiled one gave other numbers")
