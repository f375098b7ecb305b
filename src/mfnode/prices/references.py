"""The price of each kind of reference, from what its `make` does. One that is not listed costs what its run would.

Most are so many gradients of some size, so they follow `step_seconds`. Where a method stops once it has converged,
the price is that of an ordinary problem: a stiff one at low noise may take ten times as long.
"""

from collections.abc import Callable
from dataclasses import replace

from mfnode import problems
from mfnode.prices.price import INTERPRETER, Price, total
from mfnode.prices.runs import of_run, step_seconds
from mfnode.spec import Spec
from mfnode.spec.shape import Shape

_GRID_POINTS = {1: 129, 2: 49**2, 3: 29**3}  # of the optimum's second grid, by p
_FLOW_POINTS = {1: 96, 2: 64**2, 3: 40**3}
_LARGEST_GRID = 1e8  # points times samples times evaluations. Past about that, particles find the optimum
_LAYER_IN_PYTHON = 2.5e-4  # seconds for one stage of a sweep that keeps its adjoint


def _gradients(
    spec: Spec,
    shape: Shape,
    calls: float,
    particles: int,
    systems: int = 1,
    samples: int = 0,
    copies: int = 14,
) -> Price:
    """Of `calls` drifts in float64, with so many `copies` of the particles in memory."""
    network = spec.network.model_copy(update={"particles": particles, "blocks": 1})
    compute = spec.compute.model_copy(update={"dtype": "float64"})
    sized, samples = (
        spec.model_copy(update={"network": network, "compute": compute}),
        samples or shape.samples(spec),
    )
    clouds = copies * network.layers * particles * shape.params
    states = samples * (4 * network.evaluations * shape.state + 3 * shape.targets)
    seconds = calls * step_seconds(sized, shape, samples, systems)
    return Price(seconds, INTERPRETER + 8 * systems * (clouds + states))


def _on_grid(spec: Spec, shape: Shape, moves: float, points: int) -> Price:
    """Of moves of the weights on a grid: each takes J, the adjoint, h and some passes over the weights."""
    sweeps = _gradients(spec, shape, 3 * moves, points, copies=24)
    besides = 1e-7 * spec.network.layers * points + 3 * _LAYER_IN_PYTHON * spec.network.evaluations
    return replace(sweeps, seconds=sweeps.seconds + moves * besides)


def _has_grid(spec: Spec, shape: Shape) -> bool:
    sweep = shape.samples(spec) * spec.network.evaluations
    return shape.params in _GRID_POINTS and _GRID_POINTS[shape.params] * sweep <= _LARGEST_GRID


def _optimum(spec: Spec, shape: Shape) -> Price:
    if problems.solution(spec) and spec.data.train_size == "population":
        return _gradients(spec, shape, 2, 2048)
    if _has_grid(spec, shape):
        return _on_grid(spec, shape, 30, _GRID_POINTS[shape.params])
    # 8 systems settle in about 1,000 steps of 32 particles, and the levels after that take eight times the work.
    half = 2 if spec.compute.dtype == "float32" else 1
    levels = _gradients(spec, shape, 3000 / half, 96, systems=8)
    return replace(levels, memory=_gradients(spec, shape, 0, 512, systems=8).memory)


def _certificate(spec: Spec, shape: Shape) -> Price:
    """Each replicate's diagnostics on a grid or on prior draws, and 32 copies that are carried on."""
    points = {1: 65, 2: 65**2, 3: 25**3}.get(shape.params, 2**14) + spec.network.particles
    stein = 5e-8 * min(256, spec.network.particles) ** 2 * (spec.network.layers + 1)
    cloud = spec.network.layers * spec.network.particles * shape.params
    held = 16 * spec.replicates * (cloud + shape.samples(spec) * (shape.state + shape.targets))
    work = total(
        [
            _on_grid(spec, shape, 0.6 * spec.replicates, points),  # h and J, once each
            _gradients(spec, shape, 100, spec.network.particles, 32),
        ]
    )
    return Price(work.seconds + spec.replicates * stein, work.memory + held)


def _drawn_costs(spec: Spec, shape: Shape) -> Price:
    """The six levels have twice the particles of the largest, and a cost is half a gradient."""
    network = spec.network
    sweeps = _gradients(spec, shape, 1, network.particles, spec.replicates).seconds
    drawing = 2 * spec.replicates * network.layers * network.particles * (1e-7 + 1e-8 * shape.params)
    control = _gradients(spec, shape, 1, _GRID_POINTS.get(shape.params, 4096))
    return Price(sweeps + drawing + control.seconds, control.memory + 1e8)


def _together(spec: Spec, shape: Shape, passes: float = 1) -> Price:
    """Of a run in float64 or its own dtype whose replicates are all in memory at once."""
    systems = spec.replicates * spec.network.blocks
    held = _gradients(spec, shape, 0, spec.network.particles, systems).memory
    return Price(passes * of_run(spec, shape).seconds, held)


def _in_double(spec: Spec) -> Spec:
    return spec.changed({"compute.dtype": "float64"})


def _averages(spec: Spec, shape: Shape) -> Price:
    return _together(spec, shape, 1 + 0.5 / spec.training.checkpoint_every)


def _dissipation(spec: Spec, shape: Shape) -> Price:
    looks = _gradients(spec, shape, 24, spec.network.particles, spec.replicates * spec.network.blocks)
    return total([_together(_in_double(spec), shape), looks])


def _picard(spec: Spec, shape: Shape) -> Price:
    """The system and four iterates, each of which keeps its adjoint at every step."""
    run, steps = _together(_in_double(spec), shape, 10), len(spec.training.edges())
    in_python = 10 * steps * _LAYER_IN_PYTHON * spec.network.evaluations
    return Price(run.seconds + in_python, INTERPRETER + 5 * (run.memory - INTERPRETER))


def _about_a_short_run(sweeps: int) -> Callable[[Spec, Shape], Price]:
    """Of one system on at most 256 samples, and then so many sweeps of four systems."""

    def price(spec: Spec, shape: Shape) -> Price:
        samples, particles = min(256, shape.samples(spec)), spec.network.particles
        run = _gradients(spec, shape, len(spec.training.edges()), particles, samples=samples)
        in_python = Price(sweeps * _LAYER_IN_PYTHON * spec.network.evaluations)
        return total([run, _gradients(spec, shape, sweeps, particles, 4, samples), in_python])

    return price


def _flow(spec: Spec, shape: Shape) -> Price:
    """An explicit scheme on two grids, whose step falls with the square of the spacing."""
    if shape.params not in _FLOW_POINTS:
        return Price(memory=INTERPRETER)
    points, checkpoints = (
        _FLOW_POINTS[shape.params],
        len(spec.training.checkpoints(len(spec.training.edges()) - 1)),
    )
    spacing = 11 / points ** (1 / shape.params) / max(spec.prior.kappas) ** 0.5
    steps = min(20_000, 1.5 * spec.training.time * shape.params * spec.training.sigma**2 / spacing**2)
    run = 8 * spec.replicates * checkpoints * spec.network.layers * spec.network.particles * shape.params
    work = _on_grid(spec, shape, 0.7 * (steps + 12 * checkpoints), points)
    return Price(work.seconds + 3e-7 * run * min(1, 8 / spec.replicates), work.memory + run)


def _influence(spec: Spec, shape: Shape) -> Price:
    """The optimum, two tilts of it for the cost and for each parameter, and every sample's cost under each."""
    if shape.params not in _GRID_POINTS:
        return Price(memory=INTERPRETER)
    points, tilts, law = (
        _GRID_POINTS[shape.params],
        2 * (1 + shape.params),
        spec.changed({"data.samples": "population"}),
    )
    samples = spec.replicates * shape.samples(spec)
    scoring = _gradients(spec, shape, tilts * samples / 256 / 2, points // 3, samples=256)
    held = Price(memory=INTERPRETER + 8 * samples * (3 * (shape.state + shape.targets) + 3 * tilts))
    return total([_on_grid(law, shape, 30 + 6 * tilts, points), scoring, held])


def _baselines(spec: Spec, shape: Shape) -> Price:
    """Least squares and neighbours on each replicate, and its held-out cost with refined layers."""
    samples, held = shape.samples(spec), shape.holdout(spec)
    fitting = (
        0.02 + 2e-9 * samples * (shape.state + shape.targets) ** 2 + 1e-6 * (samples + held) * shape.state
    )
    sweeps = _gradients(spec, shape, 10 * spec.replicates, spec.network.particles, samples=max(1, held))
    return Price(
        spec.replicates * fitting + sweeps.seconds,
        sweeps.memory + 40 * samples * (shape.state + shape.targets),
    )


_PRICES: dict[str, Callable[[Spec, Shape], Price]] = {
    "optimum": _optimum,
    "certificate": _certificate,
    "drawn_costs": _drawn_costs,
    "averages": _averages,
    "rough": _together,
    "dissipation": _dissipation,
    "picard": _picard,
    "constants": _about_a_short_run(120),
    "derivatives": _about_a_short_run(60),
    "flow": _flow,
    "influence": _influence,
    "baselines": _baselines,
}


def of_reference(kind: str, spec: Spec, shape: Shape) -> Price:
    return replace(_PRICES.get(kind, of_run)(spec, shape), disk=0)
