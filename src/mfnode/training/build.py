"""From a spec to the objects of `mfnode.dynamics`."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from mfnode import problems
from mfnode.dynamics.batches import Batches
from mfnode.dynamics.brownian import Brownian
from mfnode.dynamics.costs import Terminal
from mfnode.dynamics.fields import components_outermost
from mfnode.dynamics.langevin import Langevin
from mfnode.dynamics.measure import Data
from mfnode.dynamics.model import Model
from mfnode.dynamics.network import Network
from mfnode.dynamics.own_scheme import Guarded
from mfnode.dynamics.pointwise import Pointwise
from mfnode.dynamics.prior import AnyPrior, Gaussian, Potential, Prior
from mfnode.dynamics.randomness import Purpose, stream_keys
from mfnode.dynamics.ridge import Ridge
from mfnode.dynamics.schemes import Scheme
from mfnode.dynamics.snapshot import Probe, Snapshot
from mfnode.dynamics.user_function import UserFunction
from mfnode.errors import UserError
from mfnode.kernels.choice import accelerated, pair_operations
from mfnode.problems.custom.keys import Keys
from mfnode.problems.custom.model import Problem, flat_prior
from mfnode.problems.custom.parameters import Parameters
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.torch_state import standard_torch_state
from mfnode.training import trials, usercode
from mfnode.training.devices import warn_once
from mfnode.training.shapes import shape_of
from mfnode.userfiles import blaming_their_line

_NUMBERS_IN_A_BATCH = {"cpu": 2**16, "cuda": 2**22}  # from which torch's time for each call is repaid
_STREAMS_APART = 2**32  # a layer with a start of its own draws as a replicate would that no run has


def build(spec: Spec, shape: Shape | None = None) -> "Built":
    """Load and try any code of the user's. Give `shape` where it is known, and the spec's table is then not read."""
    with standard_torch_state():  # a setting that a user's file changes ends with this block
        built = _of_own_problem(spec, shape) if spec.problem.has_own_model else _of_our_problem(spec, shape)
        if spec.training.has_own_scheme:
            theta = built.initial(range(2), torch.empty(0, dtype=built.dtype))[:: spec.network.blocks, :, :64]
            built = replace(built, own_scheme=usercode.scheme(spec, theta))
    with standard_torch_state(), blaming_their_line():
        built.snapshot = Snapshot.take(list_probes(built.model, built.shape, built.dtype))
    return built


def _of_our_problem(spec: Spec, shape: Shape | None) -> "Built":
    shape, dtype = shape or shape_of(spec), getattr(torch, spec.compute.dtype)
    functions = {
        key: UserFunction(usercode.activation(reference, dtype))
        for key, reference in spec.problem.code.items()
    }
    model = problems.part(spec.problem.kind, "model").from_spec(spec, shape, functions)
    priors = [flat_prior(prior, Parameters.of(shape.params)) for prior in _priors(spec)]
    return _with_prior(Built(spec, model, shape), priors)


def _of_own_problem(spec: Spec, shape: Shape | None) -> "Built":
    keys = cast(Keys, spec.problem)
    made = usercode.twins("problem.factory", keys.factory, Problem, keys.arguments)
    _report_overridden_arguments(spec, made[0])
    model, shape, samples = usercode.problem(spec, made[0], made[1], shape)
    problem, twin = (each.flat() for each in made)
    priors = [flat_prior(prior, made[0].parameters) for prior in _priors(spec)]
    built = _with_prior(Built(spec, model, shape), priors or [problem.prior, twin.prior])
    xi, zeta = (torch.tensor(array, dtype=built.dtype) for array in samples)
    particles = built.start(range(1), len(xi))[0].to(built.dtype)
    try:
        trials.try_problem(problem, twin, xi, zeta, particles)
    except trials.SingleCallError as error:
        if problem.sample or problem.population or spec.data.file:
            raise
        raise UserError(f"{error} Without `sample`, x has one component.") from None
    with blaming_their_line():
        field = cast(Pointwise, model.field).select_batching(xi, particles, zeta)
        field.measure(xi[0], particles[0], zeta[0])
    return replace(built, model=replace(built.model, field=field))


def _report_overridden_arguments(spec: Spec, problem: Problem) -> None:
    """Raise or warn if `spec` and `problem` both set something, since only one of them can take effect."""
    if problem.prior and spec.prior.factory:
        raise UserError("prior.factory: the Problem has a `prior` too. Remove one of them.")
    if problem.population is not None and cast(Keys, spec.problem).nodes:
        raise UserError(
            "problem.nodes: the Problem has a `population`, which is used instead. Remove one of them."
        )
    if spec.data.file and (problem.sample or problem.population is not None):
        warn_once(f"The table {spec.data.file} replaces the Problem's `sample` and `population`.")


def list_probes(model: Model, shape: Shape, dtype: torch.dtype) -> list[Probe]:
    """Return each of the user's functions in `model`, with a point of the right sizes."""
    rng = np.random.default_rng(0)
    t, x, a, zeta = (
        torch.tensor(rng.uniform(0.25, 0.75, size), dtype=dtype)
        for size in ((), shape.state, shape.params, shape.targets)
    )
    candidates: list[tuple[object, tuple[Tensor, ...]]] = []
    if isinstance(model.field, Pointwise):
        candidates += [(model.field.phi, (t, x, a, zeta)), (model.field.f, (t, x, a, zeta))]
    if isinstance(model.field, Ridge):
        candidates.append((model.field.activation, (x,)))
    if isinstance(model.cost, Terminal):
        candidates.append((model.cost.g, (x, zeta)))
    if model.prior:
        candidates.append((model.prior.potential, (a,)))
    return [Probe(function, point) for function, point in candidates if isinstance(function, UserFunction)]


def _priors(spec: Spec) -> list[Prior]:
    return usercode.twins("prior.factory", spec.prior.factory, Prior, {}) if spec.prior.factory else []


def _with_prior(built: "Built", twins: list) -> "Built":
    if not any(twins):
        return built
    particles = built.gaussian.draws(0, Purpose.PROBE, [0], usercode.TRIED)[0].to(built.dtype)
    trials.try_prior(twins[0], twins[1], particles)
    return replace(built, model=replace(built.model, prior=twins[0]))


@dataclass
class Built:
    """A spec with its model, from which the dynamics of any of its replicates are made."""

    spec: Spec
    model: Model
    shape: Shape
    own_scheme: type[Scheme] | None = None
    snapshot: Snapshot = dataclasses.field(default_factory=Snapshot)  # of the user's functions in `network`

    def __post_init__(self) -> None:
        spec = self.spec
        self.dtype: torch.dtype = getattr(torch, spec.compute.dtype)
        field = accelerated(self.model.field, spec.compute.kernels, self.snapshot.change_count)
        self.network = Network(field, self.model.cost, spec.network.horizon, spec.network.integrator)
        self.gaussian = Gaussian(self._vector("prior", "kappa"), self._vector("prior", "mean"))
        own_prior = self.model.prior
        self.prior: AnyPrior = Potential(own_prior, self.gaussian) if own_prior else self.gaussian

    def refresh(self) -> "Built":
        """Return this object if the user's functions are unchanged, and otherwise one with their current values."""
        if not self.snapshot.probes:
            return self
        with blaming_their_line():
            snapshot = self.snapshot.refresh()
        return self if snapshot is self.snapshot else replace(self, snapshot=snapshot)

    @property
    def priced_shape(self) -> Shape:
        """With what the user's function costs. Finding that out compiles it."""
        problem, shape = self.spec.problem, self.shape
        if not (problem.has_own_model or problem.code):
            return shape
        operations = pair_operations(self.model.field, self.dtype, shape.state, shape.params, shape.targets)
        return replace(shape, pair_operations=operations)

    @property
    def scheme(self) -> Scheme:
        training = self.spec.training
        if self.own_scheme and training.has_own_scheme:
            return self.own_scheme(training.sigma, training.friction)
        return training.stepper

    def _vector(self, section: str, key: str) -> Tensor:
        value = getattr(getattr(self.spec, section), key)
        return torch.tensor(self.shape.per_parameter(value, f"{section}.{key}"), dtype=torch.float64)

    def start(self, replicates: Sequence[int], count: int) -> Tensor:
        """The first `count` starting particles of each replicate: [replicates, count, p] in float64."""
        draws, mean = self.prior.draws(self.spec.seed, Purpose.START, replicates, count), self.gaussian.mean
        return mean + (draws - mean) * self._vector("init", "scale") + self._vector("init", "shift")

    def initial(self, replicates: range, like: Tensor) -> Tensor:
        """theta at s = 0, with each replicate's blocks as consecutive systems."""
        network = self.spec.network
        layers = range(network.layers if self.spec.init.layers == "independent" else 1)
        streams = [replicate + layer * _STREAMS_APART for replicate in replicates for layer in layers]
        clouds = self.start(streams, network.blocks * network.particles).to(like)
        by_block = clouds.reshape(len(replicates), len(layers), network.blocks, network.particles, -1)
        systems = by_block.transpose(1, 2).flatten(0, 1)
        return components_outermost(systems.expand(-1, network.layers, -1, -1))

    def langevin(self, replicates: range, data: Data, before: float = 0.0, noise_stream: int = 0) -> Langevin:
        """The dynamics of some replicates, on the device and in the dtype of their `data`.

        Each `noise_stream` has its own Brownian paths and minibatches. Stream 0 is that of a start from the prior.
        """
        network, training, like = self.spec.network, self.spec.training, data.xi
        seed = self.spec.seed ^ noise_stream
        keys = stream_keys(seed, Purpose.BROWNIAN, replicates, network.blocks * network.particles)
        layers = network.layers if training.noise == "per_layer" else 1
        brownian = Brownian(
            keys.view(-1, network.particles).to(like.device), self.shape.params, like.dtype, layers
        )
        minibatch = None
        if training.minibatch:
            slots = stream_keys(seed, Purpose.MINIBATCH, replicates, training.minibatch)
            minibatch = slots.repeat_interleave(network.blocks, 0).to(like.device)
        return Langevin(
            self.network,
            self.prior.to(like),
            data.repeated(network.blocks),
            self._scheme_for(replicates, like),
            brownian,
            training.edges(before),
            training.tick,
            minibatch,
            Batches(replicates.start * network.blocks, self._batch_width(data)),
            drift_scale=training.drift_scale,
        )

    def _scheme_for(self, replicates: range, like: Tensor) -> Scheme:
        scheme, network = self.scheme, self.spec.network
        if not self.spec.training.has_own_scheme:
            return scheme
        width = _width(like, network.layers * network.particles * self.shape.params)
        return Guarded(
            scheme.sigma, scheme.friction, type(scheme), Batches(replicates.start * network.blocks, width)
        )

    def _batch_width(self, data: Data) -> int | None:
        """How many systems torch evaluates at once, or None if their bits do not depend on that."""
        network, like = self.spec.network, data.xi
        cloud = like.new_empty(0, network.layers, network.particles, self.shape.params)
        has_own_torch = isinstance(self.model.cost, Terminal) or isinstance(self.prior, Potential)
        if self.network.is_compiled(cloud, data) and not has_own_torch:
            return None
        samples = self.spec.training.minibatch or like.shape[1]
        numbers = samples * self.model.field.footprint(like, network.particles) + cloud.shape[2:].numel()
        return _width(like, numbers)


def _width(like: Tensor, numbers: int) -> int:
    """Of a batch of systems with so many numbers each."""
    return 2 ** max(0, math.floor(math.log2(_NUMBERS_IN_A_BATCH.get(like.device.type, 1) / numbers)))


def rebuilt(spec: Spec, labels: list[str], state: int, targets: int) -> Built:
    """The network of a stored run, whose data need not exist any more. Its `population` is not the run's."""
    groups = Counter(label.partition("[")[0] for label in labels)
    return build(spec, Shape(state, targets, dict(groups), population=2))
