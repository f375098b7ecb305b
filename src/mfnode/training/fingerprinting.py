"""Observe what user code computes: its samples, and its functions' values, gradients and captured constants."""

import copy
from collections.abc import Callable
from contextlib import nullcontext, suppress

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.captured import ConstantRecorder
from mfnode.dynamics.costs import Terminal
from mfnode.dynamics.pointwise import Pointwise
from mfnode.dynamics.randomness import BLOCK, Purpose, draw
from mfnode.dynamics.schemes import State
from mfnode.errors import Changed
from mfnode.fingerprints import (
    BLOCK_SIZE,
    OPTIONAL_PREFIX,
    ROUNDING_FACTOR,
    Fingerprint,
    Sketch,
    project_blocks,
    sketch_data,
)
from mfnode.identity import Sources
from mfnode.provenance import digest
from mfnode.training.build import Built
from mfnode.training.sample import iterate_sample_batches
from mfnode.userfiles import blaming_their_line

Arguments = dict[str, Tensor]
Evaluation = Callable[[Arguments], dict[str, Tensor]]

_MAX_POINTS, _MIN_POINTS, _MAX_POINT_ELEMENTS = 64, 4, 2**20
_MAX_PROJECTIONS = 1024  # for one array of function values or constants
_OFFSETS = (0, 1, 10)  # standard deviations by which probe points are displaced from the start of training
_JOB_TOLERANCE = 2  # a job compares with a stored fingerprint, which the planner accepted at a deviation of 1


def _get_epsilon(built: Built) -> float:
    """Return the relative rounding error. That of float64 leaves a margin for ill-conditioned computations."""
    return max(torch.finfo(built.dtype).eps, 1e-14)


def _get_block_size(size: int) -> int:
    return max(BLOCK_SIZE, -(-size // _MAX_PROJECTIONS))


def _sketch_rows(built: Built, name: str, rows: np.ndarray) -> dict[str, Sketch]:
    """Sketch each column of `rows` [replicate, row, ...]."""
    columns = rows.reshape(*rows.shape[:2], -1).transpose(0, 2, 1)
    return {name: sketch_data(columns, _get_epsilon(built))}


def _draw_probe_samples(built: Built) -> list[np.ndarray]:
    """Return one block of xi and zeta. Those of a table are standardised, so normal draws stand in for them."""
    if built.model.sample is not None and built.spec.problem.has_own_model:
        return draw(built.model.sample, 0, Purpose.PROBE, 0, BLOCK)
    rng = np.random.default_rng(0)
    return [rng.standard_normal((BLOCK, size)) for size in (built.shape.state, built.shape.targets)]


def _draw_probe_particles(built: Built) -> np.ndarray:
    """Return starting particles [count, p] for seed 0, so that the studies of a config share one evaluation."""
    count = _MAX_POINT_ELEMENTS // (built.shape.params + built.shape.state)
    unseeded = copy.copy(built)
    unseeded.spec = built.spec.model_copy(update={"seed": 0})
    return unseeded.start(range(1), min(max(count, _MIN_POINTS), _MAX_POINTS))[0].numpy()


def _make_probe_points(
    built: Built, xi: np.ndarray, zeta: np.ndarray, particles: np.ndarray, offset: float
) -> Arguments:
    """Return a batch of (t, x, a, zeta), with x and a displaced by `offset` from samples and starting particles."""
    count, rng = len(particles), np.random.default_rng(0)
    x, a = xi[:count], particles
    points = {
        "t": np.arange(count) * built.spec.network.horizon / count,
        "x": x + offset * rng.standard_normal(x.shape),
        "a": a + offset * rng.standard_normal(a.shape),
        "zeta": zeta[:count],
    }
    return {name: torch.tensor(array, dtype=built.dtype) for name, array in points.items()}


def _with_gradients(function: Callable[..., Tensor], *names: str) -> Evaluation:
    """Return an evaluation of `function` on the arguments `names`, with its gradients in x and a."""

    def evaluate(points: Arguments) -> dict[str, Tensor]:
        arguments = {name: points[name].clone().requires_grad_(name in ("x", "a")) for name in names}
        values = torch.vmap(function)(*arguments.values())
        if not values.requires_grad:
            return {"value": values}
        variables = {name: tensor for name, tensor in arguments.items() if tensor.requires_grad}
        weights = (
            1 + torch.arange(values[0].numel()).view(values[0].shape) % 7
        )  # so that a softmax does not cancel
        gradients = torch.autograd.grad(
            (values * weights).sum(), [*variables.values()], materialize_grads=True
        )
        return {"value": values} | {
            f"grad_{name}": each for name, each in zip(variables, gradients, strict=True)
        }

    return evaluate


def _step_scheme(built: Built) -> Evaluation:
    """Return an evaluation of two steps of the user's scheme, since the first step has no kept state."""

    def evaluate(points: Arguments) -> dict[str, Tensor]:
        state = State(points["a"][None, None].clone())
        generator = torch.Generator().manual_seed(0)
        for force, z, z_next in (
            torch.rand(2, 3, *state.theta.shape, generator=generator).to(built.dtype) - 0.5
        ):
            state = built.scheme.step(state, force, built.spec.training.step, z, z_next)
        return {"theta": state.theta, **state.kept}

    return evaluate


def _list_evaluations(built: Built) -> dict[str, Evaluation]:
    """Return an evaluation of each function that the user supplied."""
    model, evaluations = built.model, {}
    if isinstance(model.field, Pointwise):
        evaluations["phi"] = _with_gradients(model.field.phi, "t", "x", "a", "zeta")
        if model.field.f is not None:
            evaluations["running_cost"] = _with_gradients(model.field.f, "t", "x", "a", "zeta")
    elif "activation" in built.spec.problem.code:
        evaluations["activation"] = _with_gradients(model.field.act, "x")  # type: ignore[attr-defined]
    if isinstance(model.cost, Terminal):
        evaluations["terminal_cost"] = _with_gradients(model.cost.at, "x", "zeta")
    if model.prior is not None:
        evaluations["potential"] = _with_gradients(model.prior.potential, "a")
    if built.spec.training.has_own_scheme:
        evaluations["scheme"] = _step_scheme(built)
    return evaluations


def _sketch_outputs(evaluate: Evaluation, points: Arguments, epsilon: float) -> dict[str, Sketch]:
    """Sketch each output. Its tolerance includes its measured response to a rounding of x and a."""
    rounded = points | {name: points[name] * (1 + epsilon) for name in ("x", "a")}
    sketches, responses = {}, evaluate(rounded)
    for name, output in evaluate(points).items():
        values, perturbed = (
            tensor.detach().double().numpy().reshape(1, -1) for tensor in (output, responses[name])
        )
        projection, norm = project_blocks(values, block_size := _get_block_size(values.size))
        with np.errstate(invalid="ignore", over="ignore"):
            response = project_blocks(perturbed - values, block_size)[1]
        error = ROUNDING_FACTOR / 2 * epsilon * norm + 4 * response
        sketches[name] = Sketch(projection, error + error.mean())
    return sketches


def _sketch_constants(evaluate: Evaluation, points: Arguments, epsilon: float) -> dict[str, Sketch]:
    """Sketch the captured constants, which reveal a change at points that are not probed.

    They are named after the sequence of operations. If that differs, only the outputs are compared.
    """
    with ConstantRecorder(points.values()) as recorder:
        evaluate(points)
    name, scalars = digest([recorder.operations, len(recorder.scalars)]), np.nan_to_num([recorder.scalars])
    tolerance = ROUNDING_FACTOR * epsilon * (np.abs(scalars) + 0.25)  # a difference near 0 is a rounding too
    sketches = {f"{OPTIONAL_PREFIX}{name}.scalars": Sketch(scalars, tolerance)}
    if recorder.arrays:
        arrays = [sketch_data(array[None], epsilon, _get_block_size(array.size)) for array in recorder.arrays]
        sketches[f"{OPTIONAL_PREFIX}{name}.arrays"] = Sketch(*map(np.hstack, zip(*arrays, strict=True)))
    return sketches


def fingerprint_functions(built: Built) -> Fingerprint:
    """Evaluate the user's functions at fixed points, and sketch one block of samples."""
    sketches: dict[str, Sketch] = {}
    epsilon, prior = _get_epsilon(built), built.model.prior
    with blaming_their_line():
        xi, zeta = _draw_probe_samples(built)
        particles = _draw_probe_particles(built)
        probes = {offset: _make_probe_points(built, xi, zeta, particles, offset) for offset in _OFFSETS}
    for function, evaluate in _list_evaluations(built).items():
        for offset, points in probes.items():
            # A function need not be defined away from the start of training.
            with suppress(Exception) if offset else nullcontext(), blaming_their_line():
                outputs = _sketch_outputs(evaluate, points, epsilon)
                if not offset:
                    outputs |= _sketch_constants(evaluate, points, epsilon)
                sketches |= {f"{name}.{function}.{offset}": sketch for name, sketch in outputs.items()}
    if prior is not None:
        sketches |= _sketch_rows(built, "convexity", np.array([[prior.convexity or 0.0]]))
    name = f"probe.{digest([built.model.labels, xi.shape, zeta.shape])}"
    return Fingerprint.from_sketches(sketches | _sketch_rows(built, name, np.hstack([xi, zeta])[None]))


def _is_drawn_by_user_code(built: Built, side: str) -> bool:
    """A fixed sample is drawn from the population, which is fingerprinted itself."""
    spec = built.spec
    size = spec.data.train_size if side == "train" else spec.data.holdout_size
    is_user_law = spec.problem.has_own_model and not spec.data.file and not built.shape.is_fixed_sample
    return is_user_law and size not in (0, "population")


def _sketch_batch(built: Built, side: str, xi: np.ndarray, zeta: np.ndarray) -> dict[str, Sketch]:
    return _sketch_rows(built, side, np.concatenate([xi, zeta], -1))


def _sketch_population(built: Built) -> dict[str, Sketch]:
    if (population := built.model.population) is None or not built.spec.problem.has_own_model:
        return {}
    return _sketch_rows(
        built, "population", np.column_stack([population.xi, population.zeta, population.weight])[None]
    )


def _sketch_start(built: Built, replicate: int) -> dict[str, Sketch]:
    theta = built.initial(range(replicate, replicate + 1), torch.empty(0, dtype=torch.float64))
    distinct = theta if built.spec.init.layers == "independent" else theta[:, :1]
    return _sketch_rows(built, "start", distinct.reshape(1, -1, built.shape.params).numpy())


def _concatenate_replicates(batches: list[dict[str, Sketch]]) -> dict[str, Sketch]:
    return {
        name: Sketch(*map(np.concatenate, zip(*(batch[name] for batch in batches), strict=True)))
        for name in batches[0]
    }


def fingerprint_samples(built: Built, cache: dict[tuple, dict[str, Sketch]] | None = None) -> Fingerprint:
    """Sketch every number that user code supplies to a run: population, samples and starting particles.

    Args:
        built: the run's spec and model.
        cache: the sketches of earlier calls for the same model, since the runs of a study share samples.
    """
    spec, prior, sketches = built.spec, built.model.prior, _sketch_population(built)
    cache = {} if cache is None else cache
    with blaming_their_line():
        for side, size in (("train", spec.data.train_size), ("holdout", spec.data.holdout_size)):
            if not _is_drawn_by_user_code(built, side):
                continue
            if (request := (side, size, spec.seed, spec.replicates)) not in cache:
                batches = [
                    _sketch_batch(built, side, *batch) for batch in iterate_sample_batches(built, side)
                ]
                cache[request] = _concatenate_replicates(batches)
            sketches |= cache[request]
        if prior is not None and prior.sample is not None and not spec.init.source:
            sketches |= _concatenate_replicates(
                [_sketch_start(built, index) for index in range(spec.replicates)]
            )
    return Fingerprint.from_sketches(sketches)


def require_match(observed: Fingerprint, expected: Fingerprint) -> None:
    """Raise `Changed` unless user code still computes what the cache key of the work in progress describes."""
    if observed.measure_deviation(expected) > _JOB_TOLERANCE:
        raise Changed(
            "your code returns other values than when this work was planned, so nothing is published. If a file or "
            "variable that it reads was changed, run the same command again. If not, start the command on a "
            "machine of the kind that runs the jobs, with the same environment."
        )


def _require_matching_sketches(
    sketches: dict[str, Sketch], expected: Fingerprint, first_replicate: int
) -> None:
    selected = {
        name: expected.values[name][first_replicate:] for name in sketches.keys() & expected.values.keys()
    }
    require_match(Fingerprint.from_sketches(sketches), Fingerprint(selected))


def require_matching_population(built: Built, expected: Fingerprint) -> None:
    _require_matching_sketches(_sketch_population(built), expected, 0)


def require_matching_batch(
    built: Built, expected: Fingerprint, side: str, first_replicate: int, xi: np.ndarray, zeta: np.ndarray
) -> None:
    """Compare the samples `xi` and `zeta` [replicate, sample, ...] of one side with their fingerprint."""
    if _is_drawn_by_user_code(built, side):
        _require_matching_sketches(_sketch_batch(built, side, xi, zeta), expected, first_replicate)


def make_guard(built: Built, sources: Sources, functions: Fingerprint | None) -> Callable[[], None]:
    """Return a check to make before anything is stored: that `sources` and the user's `functions` are unchanged."""

    def guard() -> None:
        sources.require_unchanged()
        if functions is not None:
            require_match(fingerprint_functions(built), functions)

    return guard
