"""The training problems that are timed, as NumPy arrays that every contender starts from."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from mfnode.dynamics.model import Model
from mfnode.problems.custom import model as custom
from mfnode.problems.interpolation import model as interpolation
from mfnode.problems.regression import model as regression

SIGMA, KAPPA, STEP = 0.7, 4.0, 0.01


@dataclass(frozen=True)
class Case:
    replicates: int
    samples: int
    particles: int
    layers: int
    dim: int
    kind: str = "regression"  # or interpolation (Example 3), or a custom problem below
    integrator: str = "euler"
    dtype: str = "float32"

    @property
    def inputs(self) -> int:
        return 2 if self.kind == "interpolation" else 0

    @property
    def activations(self) -> int:
        stages = 4 if self.integrator == "rk4" else 1
        return self.replicates * self.samples * self.particles * self.layers * self.dim * stages

    @property
    def flops(self) -> int:
        """Of the matrix products in one gradient: each forward product, and two for its pullback."""
        return 6 * self.activations * (2 if self.kind == "neuron" else self.dim + self.inputs + 2)

    def model(self) -> Model:
        if self.kind in ("sine", "neuron"):
            return custom.build((sine if self.kind == "sine" else neuron)(), has_table=False)
        if self.kind == "interpolation":
            readout = ((1.0,) + (0.0,) * (self.dim - 1),)
            return interpolation.build(self.layers, 0.6, readout, True, 1.0, True, "tanh")
        return regression.build(self.dim, self.dim, True, "tanh", nodes=2)


_ENSEMBLE = Case(64, 64, 32, 8, 2)
CASES = {
    "ensemble": _ENSEMBLE,
    "large": Case(1, 2048, 256, 16, 2),
    "wide": Case(1, 512, 64, 16, 16),
    "population": Case(1, 12, 4096, 4, 1),
    "blocks": Case(2048, 12, 8, 4, 1),
    "tiny": Case(1, 16, 8, 4, 1),
    "d64": Case(1, 256, 32, 4, 64),
    "example3": Case(4, 256, 64, 16, 2, kind="interpolation"),
    "rk4": replace(_ENSEMBLE, integrator="rk4"),
    "float64": replace(_ENSEMBLE, dtype="float64"),
    "custom": Case(16, 256, 64, 8, 1, kind="sine"),
    "custom16": Case(4, 512, 64, 8, 16, kind="neuron"),
}


def random_case(rng: np.random.Generator) -> Case:
    """Odd sizes, with as many replicates as make a few million activations."""
    samples, particles = np.exp(rng.uniform(np.log(16), np.log(512), 2)).astype(int).tolist()
    one = Case(1, samples, particles, int(rng.integers(3, 13)), int(rng.integers(1, 5)))
    return replace(one, replicates=max(1, 3_000_000 // one.activations))


def sine() -> custom.Problem:
    return custom.Problem(params=2, phi=lambda t, x, a, zeta: a[0] * torch.sin(a[1] * x))


def neuron() -> custom.Problem:
    """Each particle is one hidden unit, in 16 dimensions."""
    sample = regression.build(16, 16, True, "tanh", nodes=2).sample
    return custom.Problem(33, lambda t, x, a, zeta: a[:16] * torch.tanh(a[16:32] @ x + a[32]), sample=sample)


class Arrays(NamedTuple):
    theta: np.ndarray  # [B, n, N2, p], different in every layer
    xi: np.ndarray  # [B, N1, d]
    zeta: np.ndarray  # [B, N1, d], or [B, N1, n, 4] for Example 3


def arrays(case: Case) -> Arrays:
    rng, model = np.random.default_rng(0), case.model()
    assert model.sample
    theta = rng.standard_normal((case.replicates, case.layers, case.particles, len(model.labels)))
    drawn = model.sample(rng, case.replicates * case.samples)
    xi, zeta = (a.reshape(case.replicates, case.samples, *a.shape[1:]) for a in drawn)
    return Arrays(*(a.astype(case.dtype) for a in (theta / np.sqrt(KAPPA), xi, zeta)))
