"""Compare the kernels with the torch definition, on the device that will run them, before their first use."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from mfnode.dynamics.costs import Cost
from mfnode.dynamics.fields import Field
from mfnode.dynamics.integrators import INTEGRATORS
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.randomness import Purpose, odd_numbers, stream_keys
from mfnode.errors import UserError
from mfnode.kernels.choice import Signature
from mfnode.kernels.gpu import flat
from mfnode.kernels.gpu.sweeps import Sweeps

_LAYERS = 2
_HORIZON = 0.125  # short, so that a stiff field does not magnify rounding


def try_layer(sweeps: Sweeps, field: Field, signature: Signature) -> None:
    """Raise unless the mean, its pullback and the noise are torch's."""
    sweeps, normal = _in_short_parts(sweeps), signature.random(3)
    for theta, weight, data in _inputs(sweeps, signature):
        layer = theta.new_full((), 0.4), data.xi, theta[:, 0], weight[:, 0], data.zeta
        p = normal(*data.xi.shape)
        ours, theirs = (
            (*means, *pullback(p, data.weight))
            for means, pullback in (sweeps.linearise(*layer), field.by_autograd(*layer))
        )
        _compare(
            ("the mean of phi", "the running cost", "the gradient in x", "the gradient in a"), ours, theirs
        )
        if _are_finite(theirs):
            break

    keys = stream_keys(0, Purpose.PROBE, range(3), 67).to(signature.device)
    draws = keys, range(5, 7), 3, signature.dtype
    if not torch.equal(flat.odd_numbers(*draws), odd_numbers(*draws)):
        raise UserError("in a trial, the kernels and torch drew different noise")


def try_sweeps(sweeps: Sweeps, field: Field, signature: Signature) -> None:
    """Raise unless both sweeps, and a step of the particles, are torch's."""
    (integrator,) = (name for name, stages in INTEGRATORS.items() if stages == sweeps.stages)
    network = Network(field, Cost(), _HORIZON, integrator)
    sweeps, normal = _in_short_parts(sweeps), signature.random(3)
    for theta, weight, data in _inputs(sweeps, signature):
        x, running = network.forward(theta, data, weight)
        source = normal(*x.shape)
        passes = network.solve(theta, data, source=source)
        theirs = x, running, passes.adjoint[:, 0], passes.drift
        ours = *sweeps.forward(network, theta, data, weight), *sweeps.backward(network, theta, data, source)
        _compare(("the states", "the running cost", "the adjoint", "the drift"), ours, theirs)
        if _are_finite(theirs):
            break
    _try_update(normal)


def _try_update(normal: Callable[..., Tensor]) -> None:
    theta, drift, kick, prior, h = (
        normal(2, 3, 5, 4),
        normal(2, 3, 5, 4),
        normal(2, 1, 5, 4),
        normal(3, 4),
        normal(),
    )
    mean, rate, scale = prior
    wanted = theta - ((theta - mean) * rate + drift * scale) * h + kick
    if not torch.equal(flat.updated(theta, drift, kick, prior, h), wanted):
        raise UserError("in a trial, the kernels and torch moved the particles differently")


def _in_short_parts(sweeps: Sweeps) -> Sweeps:
    return replace(sweeps, span=2 * sweeps.kernels["to_a"].tile.columns)


def _inputs(sweeps: Sweeps, signature: Signature) -> Iterator[tuple[Tensor, Tensor, Data]]:
    """Particles, their weights and data. First whole clouds, and then single pairs, as one NaN hides a whole sum."""
    normal = signature.random(2)

    def points(systems: int, *sizes: int) -> Tensor:
        """Half of the systems lie in (0, 1), where logarithms and roots are finite too."""
        return torch.cat([normal(systems // 2, *sizes), normal(systems // 2, *sizes).sigmoid()])

    beyond_a_tile = sweeps.span + 3, sweeps.kernels["forward"].tile.columns + 3  # so each walk has an odd end
    for systems, samples, cloud in ((2, *beyond_a_tile), (32, 1, 1)):
        xi, zeta = points(systems, samples, signature.state), points(systems, samples, signature.targets)
        theta, weight = points(systems, _LAYERS, cloud, signature.params), normal(systems, _LAYERS, cloud)
        yield theta, weight.softmax(-1), Data(xi, zeta, normal(samples))


def _are_finite(results: Iterable[object]) -> bool:
    """Whether the last system's are."""
    return all(each[-1].isfinite().all() for each in results if isinstance(each, Tensor))


def _compare(names: Iterable[str], ours: Iterable[object], theirs: Iterable[object]) -> None:
    for name, our, their in zip(names, ours, theirs, strict=True):
        if isinstance(our, Tensor) and isinstance(their, Tensor) and not _agree(our, their):
            raise UserError(f"in a trial, the kernels and torch gave different numbers for {name}")


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    """To within rounding of each system's largest entry, or of 1, and not finite in the same places."""
    ours, theirs = ours.flatten(1), theirs.flatten(1)
    size = theirs.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True).clamp(min=1)
    is_close = (ours - theirs).abs() <= 1e3 * torch.finfo(theirs.dtype).eps * size
    return bool(torch.where(theirs.isfinite(), is_close, ~ours.isfinite()).all())
