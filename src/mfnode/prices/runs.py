"""The price of training and storing a run."""

import math
from collections.abc import Callable
from contextvars import ContextVar

from mfnode.prices.gradients import gradient
from mfnode.prices.limits import require_memory
from mfnode.prices.price import INTERPRETER, Price, total
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.training.shapes import replicates_together, stored_bytes

# Fixed costs in seconds. `benchmarks/estimates.py` compares the resulting estimates with measurements.
_STARTUP = 5.5  # importing the libraries, and loading or compiling the kernels
USER_CODE_STARTUP = 4.0  # importing the tracer, and compiling the user's functions
_PER_RUN, _PER_DATA_FILE = 0.08, 0.04  # building the model, and creating, checksumming and syncing the file
_PER_SLICE, _PER_SYSTEM = (
    0.02,
    6e-5,
)  # a trainer and its resume point; a random stream for the initial particles
_PER_CHECKPOINT, _PER_COST = 4e-4, 5e-4  # for each slice: copying the particles; evaluating J on one data set
_PER_TRACED_EVALUATION = 4.5e-4  # the traced samples' forward and adjoint sweeps run in Python
_PER_DRAW, _PER_TABLE_SPLIT = 2.5e-4, 3e-3  # for each replicate
_BYTES_PER_SYSTEM = 2e4  # its random streams and its buffer of noise
BYTES_PER_SECOND = 1.5e8  # writing or reading a file, with its checksums

# In place of `step_seconds`, where a pilot has timed the steps on this machine
timed_here: ContextVar[Callable[[Spec, Shape, int, int], float] | None] = ContextVar("timed", default=None)


def step_seconds(spec: Spec, shape: Shape, samples: int, systems: int = 1) -> float:
    """The time that one step's gradient and update take for `systems` systems."""
    if measured := timed_here.get():
        return measured(spec, shape, samples, systems)
    each, overhead = gradient(spec, shape, samples)
    update = 3e-9 * spec.network.layers * spec.network.particles * shape.params
    return overhead + systems * (each + update)


def of_run(spec: Spec, shape: Shape) -> Price:
    """Estimate the steps and checkpoints of `spec`. `estimate_training` adds the fixed cost of its file."""
    network, training = spec.network, spec.training
    samples, holdout = shape.samples(spec), shape.holdout(spec)
    batch, systems = training.minibatch or samples, spec.replicates * network.blocks
    edges = training.edges()
    steps, checkpoints = len(edges) - 1, len(training.checkpoints(len(edges) - 1))
    together = min(spec.replicates, replicates_together(spec, shape))
    slices = math.ceil(spec.replicates / together)

    stepping = slices * steps * step_seconds(spec, shape, batch, systems // slices)
    scoring = slices * checkpoints * step_seconds(spec, shape, samples + holdout, systems // slices) / 2
    tracing = _PER_TRACED_EVALUATION * (1 + network.evaluations) if training.traced else 0
    recording = slices * checkpoints * (_PER_CHECKPOINT + _PER_COST * (2 if holdout else 1) + tracing)
    initialising = (slices - 1) * _PER_SLICE + systems * (
        _PER_SYSTEM + 1e-7 * network.particles * shape.params
    )
    noise = 5e-9 * int(edges[-1]) * systems * network.particles * shape.params
    data = (samples + holdout) * (shape.state + shape.targets)
    disk = spec.replicates * (stored_bytes(spec, shape) + 8 * data)

    cloud = network.layers * network.particles * shape.params
    states = 3 * (network.layers + 1) * batch * shape.state
    working = network.blocks * ((12 + min(16, samples // 128)) * cloud + states + 5 * data)
    memory = INTERPRETER + together * (spec.compute.word * working + network.blocks * _BYTES_PER_SYSTEM)
    seconds = initialising + stepping + noise + scoring + recording + disk / BYTES_PER_SECOND
    return Price(seconds, memory, disk)


def estimate_training(spec: Spec, shape: Shape) -> Price:
    """Estimate training `spec` on data that exist, and writing its run file."""
    return total([Price(_PER_RUN), of_run(spec, shape)])


def estimate_sampling(spec: Spec, shape: Shape) -> Price:
    """Estimate drawing and writing the data of `spec`. `of_run` counts their disk space."""
    numbers_per_sample = shape.state + shape.targets
    seconds = _PER_TABLE_SPLIT if spec.data.file else 0.0
    for size, count in (
        (spec.data.train_size, shape.samples(spec)),
        (spec.data.holdout_size, shape.holdout(spec)),
    ):
        seconds += 8 * count * numbers_per_sample / BYTES_PER_SECOND
        if size != "population" and not spec.data.file:
            seconds += _PER_DRAW + count * (3e-7 + 3e-8 * numbers_per_sample)
    return Price(_PER_DATA_FILE + spec.replicates * seconds, INTERPRETER)


def checked(spec: Spec, shape: Shape) -> Price:
    """Estimate `spec` in a new process, and reject it unless it suits its problem and fits in memory."""
    shape.require_fit(spec)
    startup = Price(_STARTUP + (USER_CODE_STARTUP if spec.code else 0))
    price = total([startup, estimate_sampling(spec, shape), estimate_training(spec, shape)])
    require_memory(price)
    return price
