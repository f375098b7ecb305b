"""The prior gamma = exp(-U) of (6), and the starting particles that are drawn from it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.constants import constants_on
from mfnode.dynamics.randomness import Purpose, Sampler, draw, normals, stream_keys
from mfnode.errors import Misuse


@dataclass(frozen=True)
class Gaussian:
    """U = kappa |a - mean|^2 / 2, with one kappa and one mean for each parameter."""

    kappa: Tensor
    mean: Tensor

    @property
    def convexity(self) -> float:
        return float(self.kappa.min())

    def to(self, like: Tensor) -> "Gaussian":
        return Gaussian(self.kappa.to(like), self.mean.to(like))

    def value(self, a: Tensor) -> Tensor:
        return (self.kappa * (a - self.mean).square()).sum(-1) / 2

    def gradient(self, a: Tensor) -> Tensor:
        return (a - self.mean).mul_(self.kappa)

    def pull(self, scale: float, particles: int) -> Callable[[Tensor], Tensor]:
        """`scale` times the gradient, as a function of clouds [..., N2, p]."""
        # Laid out like a cloud, these broadcast in long runs.
        mean, rate = (v[:, None].repeat(1, particles).T for v in (self.mean, self.kappa * scale))
        return lambda a: (a - mean).mul_(rate)

    def draws(self, seed: int, purpose: Purpose, replicates: Sequence[int], count: int) -> Tensor:
        """[replicates, count, p] in float64."""
        z = normals(stream_keys(seed, purpose, replicates, count), range(1), len(self.mean), torch.float64)
        return self.mean + z[0].mT / self.kappa.sqrt()


@dataclass(frozen=True)
class Prior:
    """A prior of your own.

    Args:
        potential: U(a), a torch function of one particle [p]. It need not be normalised.
        sample: `sample(rng, count)` returns `count` draws [count, p] from exp(-U). Without it, particles
            start from the Gaussian of `prior.kappa` and `prior.mean`.
        convexity: the kappa of Assumption 5, if U has one.
    """

    potential: Callable[[Tensor], Tensor]
    sample: Sampler | None = None
    convexity: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.potential):
            raise Misuse(f"a Prior's potential must be a function, not {self.potential!r:.60}.")
        if self.sample is not None and not callable(self.sample):
            raise Misuse(f"a Prior's sample must be a function or None, not {self.sample!r:.60}.")
        convexity = self.convexity
        if convexity is not None and not (isinstance(convexity, Real) and 0 <= convexity < math.inf):
            raise Misuse(f"a Prior's convexity must be a number from 0 up or None, not {convexity!r:.60}.")


@dataclass(frozen=True)
class Potential:
    """A `Prior`, with the operations of a `Gaussian`."""

    prior: Prior
    start: Gaussian

    @property
    def convexity(self) -> float | None:
        return self.prior.convexity

    def to(self, like: Tensor) -> "Potential":
        return self

    def value(self, a: Tensor) -> Tensor:
        with constants_on(a.device):
            return torch.vmap(self.prior.potential)(a.reshape(-1, a.shape[-1])).reshape(a.shape[:-1])

    def gradient(self, a: Tensor) -> Tensor:
        a = a.detach().requires_grad_()
        with torch.enable_grad():
            total = self.value(a).sum()
        return torch.autograd.grad(total, a)[0] if total.requires_grad else torch.zeros_like(a)

    def pull(self, scale: float, particles: int) -> Callable[[Tensor], Tensor]:
        return lambda a: self.gradient(a) * scale

    def draws(self, seed: int, purpose: Purpose, replicates: Sequence[int], count: int) -> Tensor:
        if (sample := self.prior.sample) is None:
            return self.start.draws(seed, purpose, replicates, count)
        clouds = [draw(lambda rng, size: [sample(rng, size)], seed, purpose, r, count)[0] for r in replicates]
        return torch.from_numpy(np.stack(clouds))


AnyPrior = Gaussian | Potential
