"""How long particles will search for an optimum. They stop at a set error, so that depends on the regime."""

import math
from collections.abc import Iterator

from mfnode.pilot.survey import Survey
from mfnode.pilot.timing import Timing
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.theory.ensemble import work_of_step
from mfnode.theory.optimum.particles import GOAL, LEAST_PARTICLES, SYSTEMS, WORK

_STEPS = 48  # of a window, where the stiffest mode is as slow as the slowest. They grow as the ratio's root
_AVERAGED = 0.14  # the share of one system's scatter that is left in the extrapolated average of a window
_DEARER = 2  # a step of the search than one of a study, since it has a velocity and is taken from Python
_IN_PYTHON = 5e-4  # seconds of such a step, however small


def windows(spec: Spec, shape: Shape, survey: Survey) -> Iterator[tuple[int, int]]:
    """The particles and the steps of each stretch of training: one to settle, and then the levels."""

    def work(particles: int) -> float:
        return work_of_step(spec, shape, SYSTEMS, particles, shape.samples(spec))

    particles = LEAST_PARTICLES
    wanted = _STEPS * math.sqrt(2 / survey.stable_step * max(survey.prior_time, survey.mixing))
    steps = 2 ** math.ceil(math.log2(min(wanted, WORK / work(particles) / 4)))
    yield particles, 2 * steps
    done = 2 * steps * work(particles)
    while True:
        particles, steps = 2 * particles, math.ceil(steps * math.sqrt(2))
        yield particles, steps
        done += steps * work(particles)
        error = _AVERAGED * survey.cost_scatter / math.sqrt(particles) + survey.cost_bias / particles
        if error <= GOAL * abs(survey.trained) or done + 3 * steps * work(particles) > WORK:
            return


def seconds(spec: Spec, shape: Shape, survey: Survey, timing: Timing) -> float:
    def of_step(particles: int) -> float:
        sized = spec.changed({"network.particles": particles})
        return _IN_PYTHON + _DEARER * timing.step(sized, shape, shape.samples(spec), SYSTEMS)

    return sum(steps * of_step(particles) for particles, steps in windows(spec, shape, survey))
