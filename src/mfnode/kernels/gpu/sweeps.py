"""The kernels as functions of tensors, which may have any strides."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from mfnode.dynamics.backend import Descent, Loop
from mfnode.dynamics.fields import Means, Pullback
from mfnode.dynamics.integrators import Stages
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.kernels.gpu import flat, launch, source, tiles
from mfnode.kernels.gpu.launch import covering
from mfnode.kernels.gpu.units import Units
from mfnode.kernels.gpu.walk import Walk

_BUSY_ROWS = 2**15  # enough to fill a GPU. With fewer, a long walk along the samples is cut into parts
_STEPS_AT_ONCE = 1024


@cache  # never dropped, since a CUDA graph may hold its address
def _filled(value: float, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((size,), value, dtype=dtype, device=device)


class Control(NamedTuple):
    """What every kernel of a gradient reads."""

    t: Tensor  # of each stage
    dt: float
    theta: Tensor  # [B, n, N2, p]
    weight: Tensor | None  # [B, n, N2]
    zeta: Tensor  # [B, cells, N1, q]

    @classmethod
    def of(cls, network: Network, theta: Tensor, data: Data, weight: Tensor | None = None) -> "Control":
        zeta = data.zeta.transpose(1, 2) if data.zeta.ndim == 4 else data.zeta[:, None]
        return cls(network.depths(theta), network.horizon / theta.shape[1], theta, weight, zeta)

    @property
    def mass(self) -> Tensor:
        """[B, n, N2, 1]"""
        theta, particles = self.theta, self.theta.shape[2]
        weight = (
            _filled(1 / particles, particles, theta.dtype, theta.device)
            if self.weight is None
            else self.weight
        )
        return weight[..., None].expand(*theta.shape[:3], 1)


@dataclass(frozen=True)
class Sweeps(Loop):
    """A gradient in three launches. Each computes the activations again, so none keeps them."""

    bounds_its_memory = False

    units: Units
    dtype: str
    stages: Stages  # with none, the one layer gives the mean and its pullback themselves
    lanes: int = 32  # of `tiles.lanes_for`
    span: int = 512  # the fewest samples in a part

    @cached_property
    def kernels(self) -> dict[str, source.Kernel]:
        walks = (Walk(self.units, name, self.dtype) for name in ("mean", "to_x", "to_a"))
        return {
            write.__name__: write(walk, self.stages, tiles.tile_of(walk, self.lanes))
            for write, walk in zip((source.forward, source.backward, source.to_a), walks, strict=True)
        }

    def points(self, control: Control, xi: Tensor) -> Tensor:
        """The state at each stage, and at the last node: [B, stages + 1, N1, d and any running cost]."""
        self._require_fit(control, xi)
        systems, samples, dim = xi.shape
        x = xi.new_empty(systems, control.t.numel() + 1, dim + self.units.running, samples).mT
        self._launch("forward", control, {"x": x, "xi": xi[:, None]})
        return x

    def undone(self, control: Control, x: Tensor, source: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        """P at the first node, and grad_a h, from the `points` and the source at each layer's end."""
        systems, layers, particles, params = control.theta.shape
        samples, p = x.shape[2], torch.empty_like(x)
        w = w[..., None, :, None].expand(systems, 1, samples, 1)
        self._launch("backward", control, {"p": p, "source": source, "w": w, "x": x})
        span = self._span(layers * particles * self.units.count, samples)
        parts = x.new_empty(covering(samples, span), systems, layers, params, particles)
        self._launch("to_a", control, {"out": parts[0].mT, "p": p, "x": x}, span)
        return p[:, -1, :, : self.units.dim], flat.added(parts).mT

    def linearise(
        self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor
    ) -> tuple[Means, Pullback]:
        """As `Field.linearise`, if there are no stages."""
        control = Control(t, 1.0, cloud[:, None], None if weight is None else weight[:, None], zeta[:, None])
        points = self.points(control, x)

        def pullback(p: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
            to_x, to_a = self.undone(control, points, p.expand_as(x)[:, None], w.expand(x.shape[:2]))
            return to_x, to_a[:, 0]

        means, dim = points[:, 1], self.units.dim
        return (means[..., :dim], means[..., dim] if self.units.running else None), pullback

    def forward(
        self, network: Network, theta: Tensor, data: Data, weight: Tensor | None
    ) -> tuple[Tensor, Tensor | float]:
        x = self.points(Control.of(network, theta, data, weight), data.xi)
        return self._nodes(x), x[:, -1, :, -1] if self.units.running else 0.0

    def backward(self, network: Network, theta: Tensor, data: Data, source: Tensor) -> tuple[Tensor, Tensor]:
        control = Control.of(network, theta, data)
        to_xi, drift = self.undone(control, self.points(control, data.xi), source[:, 1:], data.weight)
        return to_xi + source[:, 0], drift

    def drift(self, network: Network, theta: Tensor, data: Data) -> Tensor:
        control = Control.of(network, theta, data)
        x = self.points(control, data.xi)
        source = network.state_cost.gradient(self._nodes(x), data.zeta, data.weight)
        return self.undone(control, x, source[:, 1:], data.weight)[1]

    def steps_at_once(self, network: Network, theta: Tensor, data: Data) -> int:
        return _STEPS_AT_ONCE

    def descend(self, network: Network, theta: Tensor, data: Data, descent: Descent) -> Tensor:
        for h, kick in zip(descent.lengths, descent.kicks, strict=True):
            drift = descent.batches.map(network.drift, theta, data)
            theta = flat.updated(theta, drift, kick, descent.prior, h)
        return theta

    def _nodes(self, x: Tensor) -> Tensor:
        return x[:, :: len(self.stages), :, : self.units.dim]

    def _require_fit(self, control: Control, xi: Tensor) -> None:
        """A kernel would read past the end of a tensor in silence."""
        units, theta, zeta = self.units, control.theta, control.zeta[:, 0]
        has_sizes = xi.shape[2] == units.dim and theta.shape[3] == units.count * sum(units.widths)
        has_data = len(theta) == len(xi) and zeta.shape[:2] == xi.shape[:2] and zeta.shape[2] >= units.inputs
        if not (has_sizes and has_data):
            shapes = f"states {list(xi.shape)}, zeta {list(zeta.shape)} and particles {list(theta.shape)}"
            raise ValueError(f"{shapes} do not fit this field")

    def _span(self, rows: int, samples: int) -> int:
        """Samples in a part. The number of systems has no say, so a system's bits do not depend on its neighbours."""
        return self.span * covering(samples, self.span * covering(_BUSY_ROWS, rows))

    def _launch(self, name: str, control: Control, given: dict[str, Tensor], span: int | None = None) -> None:
        """A sweep's program has some samples, and all the particles. With a `span`, it is the other way round."""
        kernel, tile, t = self.kernels[name], self.kernels[name].tile, control.t
        given |= {"a": control.theta, "mass": control.mass, "zeta": control.zeta}
        tensors = [_entries_innermost(given[name]) for name in kernel.tensors]
        if any((tensor.dtype, tensor.device) != (t.dtype, t.device) for tensor in tensors):
            raise TypeError(f"the arguments of a field must all be {t.dtype}, on {t.device}")
        (systems, layers, particles, _), (_, cells, samples, _) = control.theta.shape, control.zeta.shape
        groups, rows, columns = (
            (systems * layers, particles, samples) if span else (systems, samples, particles)
        )
        span, height = span or columns, launch.tile_rows(tile.rows)
        strides = [tensor.stride(axis) for tensor in tensors for axis in (0, 1, 3)]
        launch.launch(
            kernel.source,
            (groups * covering(rows, height), covering(columns, span)),
            [t, _filled(control.dt, 1, t.dtype, t.device), *tensors],
            [*strides, layers, cells, rows, columns, span],
            ROWS=height,
            UNITS=tile.units,
            COLUMNS=tile.columns,
            UNROLL=tile.unroll,
            num_warps=tile.warps,
        )


def _entries_innermost(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(2) == 1 or tensor.shape[2] == 1 else tensor.mT.contiguous().mT
