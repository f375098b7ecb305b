"""Try the user's functions, so that a mistake is reported with its line before any training."""

import inspect
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.model import Quadrature
from mfnode.dynamics.pointwise import Pointwise
from mfnode.dynamics.prior import Prior
from mfnode.dynamics.randomness import BLOCK, Purpose, Sampler, draw
from mfnode.dynamics.schemes import Scheme, State
from mfnode.dynamics.user_function import UserFunction
from mfnode.errors import UserError
from mfnode.problems.custom.model import Problem
from mfnode.problems.custom.modules import ModuleField
from mfnode.spec.shape import Shape
from mfnode.store.schema import LONG_NAMES
from mfnode.userfiles import blaming_their_line, place_of

_MANY_VALUES = 16  # in a column, which chance does not put in order


class SingleCallError(UserError):
    """A user's function raised, or returned the wrong shape, for a single sample and particle."""


def _require_shape(name: str, function: Callable[..., Tensor], one: object, shape: tuple[int, ...]) -> None:
    if not isinstance(one, Tensor) or one.shape != shape:
        got = f"shape {list(one.shape)}" if isinstance(one, Tensor) else f"a {type(one).__name__}"
        wanted = f"a tensor of shape {list(shape)}" if shape else "a scalar tensor (try .sum())"
        raise UserError(f"{place_of(function)}: {name} must return {wanted}, and returned {got}.")


def _try(
    name: str,
    function: Callable[..., Tensor],
    twin: Callable[..., Tensor],
    arguments: dict[str, Tensor],
    shape: tuple[int, ...],
) -> dict[str, Tensor]:
    """Call a function on a batch, as training will, and return its gradients in x and a.

    `twin` is the same function, from a second run of the user's file where that can be had.
    """
    arguments = {key: tensor.clone().requires_grad_(key in ("x", "a")) for key, tensor in arguments.items()}
    varied = {key: tensor for key, tensor in arguments.items() if tensor.requires_grad}
    place, dtype = place_of(function), next(iter(varied.values())).dtype
    try:
        with blaming_their_line(function):
            _require_shape(name, function, function(*(tensor[0] for tensor in arguments.values())), shape)
    except UserError as error:
        raise SingleCallError(str(error)) from None
    with blaming_their_line(function):
        values, again = (torch.vmap(each)(*arguments.values()) for each in (function, twin))
        slopes: dict[str, Tensor] = {}
        if values.requires_grad:
            gradients = torch.autograd.grad(values.sum(), list(varied.values()), materialize_grads=True)
            slopes = dict(zip(varied, gradients, strict=True))
    if values.dtype != dtype:
        raise UserError(
            f"{place}: {name} returned {values.dtype} for {dtype} arguments. "
            "Make constants with x.new_tensor(...), or change compute.dtype."
        )
    if not values.isfinite().all():
        raise UserError(f"{place}: {name} is not finite at the start. Guard its logs, roots and divisions.")
    if not torch.equal(values, again):
        raise UserError(
            f"{place}: {name} gave other values for the same arguments. Draw nothing at random in it, and give "
            "a seed to any generator that makes its constants."
        )
    if not all(slope.isfinite().all() for slope in slopes.values()):
        raise UserError(f"{place}: the gradient of {name} is not finite at the start. Smooth it there.")
    return slopes


def _block(sample: Sampler, names: tuple[str, ...], replicate: int) -> list[np.ndarray]:
    def listed(rng: np.random.Generator, count: int) -> list:
        drawn = sample(rng, count)
        arrays = drawn if len(names) > 1 else [drawn]
        shapes = [list(np.shape(array)) for array in arrays] if isinstance(arrays, tuple | list) else []
        if len(shapes) != len(names) or any(len(shape) != 2 or shape[0] != count for shape in shapes):
            wanted = " and ".join(names)
            raise UserError(
                f"{place_of(sample)}: sample(rng, {count}) must return {wanted}, not shapes {shapes}."
            )
        return arrays

    with blaming_their_line(sample):
        return draw(listed, 0, Purpose.PROBE, replicate, BLOCK)


def try_sampler(sample: Sampler, twin: Sampler, names: tuple[str, ...]) -> list[np.ndarray]:
    """One block of draws, which must be a function of `rng` with rows that look independent."""
    place, drawn = place_of(sample), _block(sample, names, 0)
    first, other = np.hstack(drawn), np.hstack(_block(sample, names, 1))
    if not np.isfinite(first).all():
        raise UserError(f"{place}: sample returned numbers that are not finite.")
    if not all(np.array_equal(first, np.hstack(_block(each, names, 0))) for each in (sample, twin)):
        raise UserError(
            f"{place}: sample gave other numbers for the same rng. Draw from rng, not np.random, and give a seed "
            "to any generator that makes its constants."
        )
    for column, in_other in zip(first.T, other.T, strict=True):
        counts, steps = np.unique(column, return_counts=True)[1], np.diff(column)
        is_fixed = np.array_equal(column, in_other) and len(column) - counts.max() >= _MANY_VALUES
        is_sorted = len(counts) >= _MANY_VALUES and ((steps >= 0).all() or (steps <= 0).all())
        if is_fixed or is_sorted:
            fault = "the same numbers for another rng" if is_fixed else "rows in order"
            raise UserError(
                f"{place}: sample gave {fault}. Any first rows must be a fair sample, so draw each row from rng. "
                "For rows that you hold, take X[rng.integers(len(X), size=count)], or give data.file."
            )
    return drawn


def try_population(nodes: Quadrature, twin: Quadrature, shape: Shape, place: str) -> None:
    count = nodes.weight.size
    if (nodes.xi.shape, nodes.zeta.shape, nodes.weight.ndim) != (
        (count, shape.state),
        (count, shape.targets),
        1,
    ):
        raise UserError(f"{place}: population must be xi [count, d], zeta [count, q] and weights [count].")
    if not (np.array_equal(nodes.xi, twin.xi) and np.array_equal(nodes.zeta, twin.zeta)):
        raise UserError(f"{place}: population differs from one call to the next. Give its generator a seed.")


def _require_substituted_parameters(phi: Callable[..., Tensor], *point: Tensor) -> None:
    """Reject a module that reads one of its trainable parameters directly, in place of the particle's value."""
    if not isinstance(field := inspect.unwrap(phi), ModuleField):
        return
    parameters = {name: tensor for name, tensor in field.module.named_parameters() if tensor.requires_grad}
    if not parameters or not (total := phi(*point).sum()).requires_grad:
        return
    gradients = torch.autograd.grad(total, list(parameters.values()), allow_unused=True)
    if names := [name for name, gradient in zip(parameters, gradients, strict=True) if gradient is not None]:
        raise UserError(
            f"{place_of(phi)}: the module reads its parameter {names[0]!r} through a list, a closure or a view made "
            "earlier, so a particle cannot replace it. Read it as an attribute of the module in `forward`."
        )


def try_problem(problem: Problem, twin: Problem, xi: Tensor, zeta: Tensor, particles: Tensor) -> None:
    point = {"t": xi.new_zeros(len(xi)), "x": xi, "a": particles, "zeta": zeta}
    slopes = _try("phi", problem.phi, twin.phi, point, (xi.shape[1],))
    if not slopes or not slopes["a"].any():
        raise UserError(
            f"{place_of(problem.phi)}: phi has no gradient in a. Compute it from a with torch operations."
        )
    _require_substituted_parameters(problem.phi, *(tensor[0] for tensor in point.values()))
    if problem.running_cost and twin.running_cost:
        _try("running_cost", problem.running_cost, twin.running_cost, point, ())
    with blaming_their_line(problem.phi):  # over samples and over particles, which not all code bears
        field = Pointwise(problem.phi, problem.running_cost).select_batching(xi, particles, zeta)
        field.mean(xi.new_zeros(()), xi[None, :2], particles[None, :2], None, zeta[None, :2])
    if problem.terminal_cost and twin.terminal_cost:
        _try("terminal_cost", problem.terminal_cost, twin.terminal_cost, {"x": xi, "zeta": zeta}, ())
    elif zeta.shape[1] > xi.shape[1]:
        raise UserError(
            f"{place_of(problem.sample)}: zeta is longer than xi, so the Problem needs a terminal_cost."
        )


def try_prior(prior: Prior, twin: Prior, particles: Tensor) -> None:
    if prior.sample and twin.sample:
        (draws,) = try_sampler(prior.sample, twin.sample, ("draws [count, p]",))
        if draws.shape[1] != particles.shape[1]:
            raise UserError(
                f"{place_of(prior.sample)}: sample must return {particles.shape[1]} columns, one a parameter."
            )
    _try("potential", prior.potential, twin.potential, {"a": particles}, ())


def try_activation(
    activation: Callable[[Tensor], Tensor], twin: Callable[..., Tensor], dtype: torch.dtype
) -> None:
    activation, twin = UserFunction(activation), UserFunction(twin)
    x = torch.linspace(-4, 4, 24, dtype=dtype).reshape(2, 3, 4)
    _try("the activation", activation, twin, {"x": x}, (3, 4))
    one_by_one = torch.cat([activation(entry) for entry in x.reshape(-1, 1)])
    if not torch.allclose(activation(x).flatten(), one_by_one, atol=1e-5):
        raise UserError(f"{place_of(activation)}: an activation must act on each entry by itself.")


def _two_steps(scheme: Scheme, theta: Tensor, noise: Tensor, h: float) -> Tensor:
    place, state = place_of(scheme.step), State(theta.clone())
    for force, z, z_next in noise.clone():
        state = scheme.step(state, force, h, z, z_next)
        if not isinstance(state, State):
            raise UserError(f"{place}: step must return an mfnode.State, not a {type(state).__name__}.")
        if set(state.kept) != set(scheme.keeps):
            raise UserError(
                f"{place}: step kept {list(state.kept)}, and the class says keeps = {scheme.keeps!r}."
            )
        for name, tensor in {"theta": state.theta, **state.kept}.items():
            if not isinstance(tensor, Tensor) or (tensor.shape, tensor.dtype) != (theta.shape, theta.dtype):
                raise UserError(
                    f"{place}: step must return {name} shaped like state.theta, and of its dtype."
                )
            if not tensor.isfinite().all():
                raise UserError(
                    f"{place}: step returned a {name} that is not finite. Guard its roots and divisions."
                )
    return state.theta


def try_scheme(scheme: Scheme, twin: Scheme, theta: Tensor, h: float) -> None:
    """`theta` has two systems."""
    place = place_of(scheme.step)
    if not isinstance(scheme.keeps, tuple | list) or set(scheme.keeps) & (LONG_NAMES.keys() - {"velocity"}):
        raise UserError(
            f"{place}: keeps must be a tuple of names that a run file does not use, such as ('v',)."
        )
    noise = torch.randn(2, 3, *theta.shape, generator=torch.Generator().manual_seed(0)).to(theta)
    stepped = _two_steps(scheme, theta, noise, h)
    if not all(torch.equal(stepped, _two_steps(each, theta, noise, h)) for each in (scheme, twin)):
        raise UserError(
            f"{place}: step gave other values for the same arguments. Take all noise from z, which couples runs, "
            "and keep all state in state.kept."
        )
    alone = _two_steps(scheme, theta[:1], noise[:, :, :1], h)
    if not torch.allclose(alone, stepped[:1], rtol=1e-4, atol=1e-5):
        raise UserError(
            f"{place}: step mixes the systems along dimension 0. Reduce over particles, dimension 2."
        )
