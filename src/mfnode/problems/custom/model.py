"""A problem written as plain torch functions of one sample and one particle, or as a module."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from mfnode.dynamics.costs import SquaredError, Terminal
from mfnode.dynamics.model import Model, Quadrature
from mfnode.dynamics.pointwise import Pointwise
from mfnode.dynamics.prior import Prior
from mfnode.dynamics.randomness import Purpose, Sampler, draw
from mfnode.dynamics.user_function import UserFunction
from mfnode.errors import Misuse
from mfnode.problems.custom.modules import ModuleField
from mfnode.problems.custom.parameters import Parameters, Params
from mfnode.problems.regression import model as regression


@dataclass(frozen=True, eq=False)
class Problem:
    """Your own dynamics, costs and data. x is [d], zeta is [q] and t is a scalar tensor.

    Args:
        params: p, and then a particle `a` is a tensor [p]. Or a mapping from names to shapes, and then `a` maps
            those names to tensors.
        phi: `phi(t, x, a, zeta)` returns [d], the integrand of (5).
        terminal_cost: `g(x, zeta)` returns a scalar. The default is the squared distance from zeta to the
            last q components of x.
        running_cost: `f(t, x, a, zeta)` returns a scalar. The default is 0.
        sample: `sample(rng, count)` returns xi [count, d] and zeta [count, q], drawn with the NumPy
            generator `rng`. A table in `data.file` replaces it. The default is draws from `population`, or
            else the built-in regression law with d = 1.
        population: xi, zeta and weights [count] of a quadrature of the data law, if you have one.
        prior: replaces the Gaussian prior.
    """

    params: Params
    phi: Callable[..., Tensor]
    terminal_cost: Callable[[Tensor, Tensor], Tensor] | None = None
    running_cost: Callable[..., Tensor] | None = None
    sample: Sampler | None = None
    population: tuple[Any, Any, Any] | None = None
    prior: Prior | None = None

    def __post_init__(self) -> None:
        Parameters.of(self.params)
        if isinstance(self.phi, nn.Module):
            raise Misuse("phi is a module. Give it to mfnode.Problem.from_module instead.")
        for name in ("phi", "terminal_cost", "running_cost", "sample"):
            value = getattr(self, name)
            if not callable(value) and (value is not None or name == "phi"):
                raise Misuse(f"{name} must be a function, not {value!r:.60}.")
        if not isinstance(self.prior, Prior | None):
            raise Misuse("prior must be an mfnode.Prior. For a potential U, give mfnode.Prior(U).")
        if self.population is not None:
            _quadrature(self.population)

    @classmethod
    def from_module(cls, module: nn.Module, **others: Any) -> "Problem":
        """phi is `module(x)`, `module(t, x)` or `module(t, x, zeta)`, where x is a batch [1, d].

        A particle is one copy of the module's trainable parameters, under their own names. Their present values
        are not used. `others` are the arguments of `Problem` after `phi`.
        """
        allowed = [field.name for field in fields(cls)][2:]
        if unknown := sorted(others.keys() - allowed):
            raise Misuse(f"from_module does not take {', '.join(unknown)}. It takes {', '.join(allowed)}.")
        caller = inspect.stack(0)[1]
        field = ModuleField(module, place=f"{caller.filename}, line {caller.lineno}")
        return cls(field.shapes, field, **others)

    @property
    def parameters(self) -> Parameters:
        return Parameters.of(self.params)

    def flat(self) -> "Problem":
        """The same problem, with each function as a `UserFunction` of a flat particle."""
        names = self.parameters
        return replace(
            self,
            params=len(names.labels),
            phi=UserFunction(names.on_flat(self.phi, 2)),
            terminal_cost=self.terminal_cost and UserFunction(self.terminal_cost),
            running_cost=self.running_cost and UserFunction(names.on_flat(self.running_cost, 2)),
            prior=self.prior and flat_prior(self.prior, names),
        )


def flat_prior(prior: Prior, names: Parameters) -> Prior:
    return replace(prior, potential=UserFunction(names.on_flat(prior.potential, 0)))


def _quadrature(population: tuple[Any, Any, Any]) -> Quadrature:
    if not isinstance(population, tuple | list) or len(population) != 3:
        raise Misuse("population must be three arrays: xi [count, d], zeta [count, q] and weights [count].")
    xi, zeta, weight = (np.asarray(array, float) for array in population)
    if (
        not all(np.isfinite(array).all() for array in (xi, zeta, weight))
        or weight.min() < 0
        or not weight.any()
    ):
        raise Misuse("population must be finite, with weights that are not negative and not all zero.")
    if (xi.ndim, zeta.ndim, weight.ndim) != (2, 2, 1) or not len(xi) == len(zeta) == len(weight):
        raise Misuse(
            "population must be xi [count, d], zeta [count, q] and weights [count], not shapes "
            f"{[list(array.shape) for array in (xi, zeta, weight)]}."
        )
    return Quadrature(xi, zeta, weight / weight.sum())


def _sample_population(
    population: Quadrature, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    rows = rng.choice(len(population.weight), count, p=population.weight)
    return population.xi[rows], population.zeta[rows]


def build(problem: Problem, has_table: bool) -> Model:
    flat, sample = problem.flat(), problem.sample
    population = None if problem.population is None else _quadrature(problem.population)
    if has_table:
        sample, population = None, None
    elif sample is None and population is not None:
        sample = partial(_sample_population, population)
    elif sample is None:
        sample = regression.build(state=1, dim=1, bias=True, activation="tanh", nodes=12).sample
    cost = SquaredError() if flat.terminal_cost is None else Terminal(flat.terminal_cost)
    field = Pointwise(flat.phi, flat.running_cost)
    return Model(field, cost, problem.parameters.labels, sample, population, flat.prior, "unknown")


def on_fixed_sample(model: Model, nodes: int) -> Model:
    """With `nodes` draws as its law by definition. They are the population, and samples are drawn from them."""
    assert model.sample is not None
    xi, zeta = draw(model.sample, 0, Purpose.PROBE, 2, nodes)

    def sample(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        rows = rng.integers(nodes, size=count)
        return xi[rows], zeta[rows]

    return replace(model, sample=sample, population=Quadrature(xi, zeta, np.full(nodes, 1 / nodes)))
