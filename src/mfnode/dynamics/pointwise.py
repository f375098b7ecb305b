"""The field of a user's phi and running cost."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from mfnode.dynamics.constants import constants_on
from mfnode.dynamics.fields import Field, Means, components_outermost
from mfnode.dynamics.snapshot import iterate_autograd_nodes


def _map_nested(function: Callable[..., Tensor], t: Tensor, x: Tensor, cloud: Tensor, zeta: Tensor) -> Tensor:
    """Evaluate `function` at each pair: [B, N2, N1, ...]. What depends on one side alone is computed once."""
    over_samples = torch.vmap(function, (None, 0, None, 0))
    over_particles = torch.vmap(over_samples, (None, None, 0, None))
    return torch.vmap(over_particles, (None, 0, 0, 0))(t, x, cloud, zeta)


def _map_flat(function: Callable[..., Tensor], t: Tensor, x: Tensor, cloud: Tensor, zeta: Tensor) -> Tensor:
    """The same as `_map_nested` with a single vmap, which takes more memory and supports more functions."""
    pairs = len(x), cloud.shape[1], x.shape[1]
    expanded = (
        tensor.expand(*pairs, -1).flatten(0, 2) for tensor in (x[:, None], cloud[:, :, None], zeta[:, None])
    )
    return torch.vmap(function, (None, 0, 0, 0))(t, *expanded).unflatten(0, pairs)


def _supports_nested_vmap(function: Callable[..., Tensor], x: Tensor, a: Tensor, zeta: Tensor) -> bool:
    """Return whether `_map_nested` is right for `function`, given at least 14 rows of each argument.

    It raises for an in-place write of what depends on a into what depends on x. torch's batching rules for
    mse_loss, smooth_l1_loss and huber_loss raise for most sizes, and mix up samples and particles for the others.
    """
    states, targets, cloud = (
        x[:10].unflatten(0, (2, 5)),
        zeta[:10].unflatten(0, (2, 5)),
        a[:14].unflatten(0, (2, 7)),
    )
    point = x.new_full((), 0.4), states, cloud, targets
    try:
        nested, flat = _map_nested(function, *point), _map_flat(function, *point)
    except RuntimeError:
        return False
    return nested.shape == flat.shape and torch.allclose(nested, flat, 1e-4, 1e-6, equal_nan=True)


def _iterate_saved_tensors(output: Tensor) -> Iterator[Tensor]:
    """Yield what autograd keeps for the backward pass of `output`. Hooks would rule out `torch.func.grad` in phi."""
    for node in iterate_autograd_nodes(output):
        for name in dir(node):
            if name.startswith("_saved_") or name == "saved_tensors":
                value = getattr(node, name)
                values = value if isinstance(value, tuple) else (value,)
                yield from (tensor for tensor in values if isinstance(tensor, Tensor))


@dataclass(frozen=True)
class Pointwise(Field):
    """The field of functions `(t, x, a, zeta)` of one sample and one particle."""

    phi: Callable[..., Tensor]
    f: Callable[..., Tensor] | None = None
    nests_vmap: bool = True  # see `select_batching`
    _held: dict[int, int] = field(default_factory=dict, compare=False, repr=False)  # by the size of x

    def mean(self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor) -> Means:
        x, cloud = components_outermost(x), components_outermost(cloud)

        def over_cloud(function: Callable[..., Tensor]) -> Tensor:
            with constants_on(x.device):
                values = (_map_nested if self.nests_vmap else _map_flat)(function, t, x, cloud, zeta)
            if weight is None:
                return values.sum(1) / cloud.shape[1]
            return torch.einsum("bi,bi...->b...", weight, values)

        return over_cloud(self.phi), None if self.f is None else over_cloud(self.f)

    def select_batching(self, x: Tensor, a: Tensor, zeta: Tensor) -> "Pointwise":
        """Return this field with the cheapest batching that is right at the trial rows of x, a and zeta."""
        functions = (function for function in (self.phi, self.f) if function is not None)
        return replace(
            self, nests_vmap=all(_supports_nested_vmap(function, x, a, zeta) for function in functions)
        )

    def measure(self, x: Tensor, a: Tensor, zeta: Tensor) -> None:
        """Count what autograd keeps for one more sample and particle, for `footprint`. These are on the CPU."""

        def saved(samples: int, particles: int) -> int:
            states = x.repeat(1, samples, 1).requires_grad_()
            cloud = a.repeat(1, particles, 1).requires_grad_()
            with torch.enable_grad():
                means = self.mean(x.new_zeros(()), states, cloud, None, zeta.repeat(1, samples, 1))
            tensors = [
                tensor for mean in means if mean is not None for tensor in _iterate_saved_tensors(mean)
            ]
            storages = (tensor.untyped_storage() for tensor in tensors if not tensor._is_zerotensor())
            return (
                sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
                // x.element_size()
            )

        self._held[len(x)] = saved(3, 3) - saved(3, 2) - saved(2, 3) + saved(2, 2)

    def footprint(self, x: Tensor, particles: int) -> int:
        d = x.shape[-1]
        return 2 * max(d, self._held.get(d, 0)) * particles  # every operation of phi makes a temporary

    def at(self, t: Tensor, x: Tensor, a: Tensor, zeta: Tensor) -> Tensor:
        velocity = self.phi(t, x, a, zeta)
        return velocity if self.f is None else torch.cat([velocity, self.f(t, x, a, zeta)[None]])
