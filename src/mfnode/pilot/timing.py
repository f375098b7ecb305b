"""The cost of a step on this machine, at any size."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from time import process_time
from typing import Self

import numpy as np
import torch
from scipy.optimize import nnls

from mfnode.pilot.bench import Bench
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.theory.hamiltonian import Hamiltonian
from mfnode.training.trainer import Trainer

# Systems, layers, samples and particles. Each of the model's terms leads at one of these sizes.
_SIZES = ((1, 4, 16, 8), (1, 16, 16, 8), (32, 4, 16, 8), (4, 4, 16, 256), (128, 4, 64, 4), (2, 4, 64, 128))
_LONG_ENOUGH = 0.015  # seconds of one try


def _terms(systems: float, evaluations: float, samples: float, particles: float) -> np.ndarray:
    calls = systems * evaluations
    return np.array([1, evaluations, calls, calls * samples, calls * particles, calls * samples * particles])


def seconds_of(repeat: Callable[[int], object]) -> float:
    """Of one repeat, by the median of three tries, so that neither compiling nor a pause is counted."""

    def tried(count: int) -> float:
        began = process_time()
        repeat(count)
        return process_time() - began

    repeat(count := 1)
    while (first := tried(count)) < _LONG_ENOUGH:
        count *= 2
    return median([first, tried(count), tried(count)]) / count


def _trainer(
    bench: Bench, systems: int, layers: int, samples: int, particles: int, **compute: str
) -> Trainer:
    """A budget is in minutes of CPU cores, wherever the rest of the pilot trains."""
    kernels = "torch" if bench.spec.compute.kernels == "torch" else "auto"
    changes = {
        "replicates": 1,
        "data.samples": bench.at_most(samples),
        "network": {"layers": layers, "particles": particles, "blocks": systems},
        "training": {"sigma": 1e-3, "step": 1e-9, "time": 1e-5, "minibatch": None},
        "compute": {"device": "cpu", "kernels": kernels, **compute},
    }
    return bench.trainer(bench.spec, changes)


def _imports(bench: Bench) -> float:
    """A first step, less one in the other precision, which is traced and compiled anew but imports nothing."""
    seconds = []
    for dtype in ("float32", "float64"):
        began = process_time()
        _trainer(bench, *_SIZES[0], dtype=dtype).step()
        seconds.append(process_time() - began)
    return max(0, seconds[0] - seconds[1])


def _at_a_point(bench: Bench) -> float:
    trainer = _trainer(bench, systems=1, layers=2, samples=32, particles=2048)
    theta, data = trainer.theta.double(), trainer.langevin.data.to(torch.float64)
    hamiltonian = Hamiltonian(trainer.built.network, theta, data)
    seconds = seconds_of(lambda count: [hamiltonian.value(theta) for _ in range(count)])
    return seconds / (len(data.weight) * theta.shape[2] * trainer.spec.network.evaluations)


@dataclass(frozen=True)
class Timing:
    """Seconds for each of `_terms`."""

    rates: np.ndarray
    at_a_point: float  # the Hamiltonian's value, for each point, sample and layer
    imports: float  # that tracing the user's code sets off, once in each process
    params: int  # p of the problem that was timed
    word: int  # and the bytes of its numbers

    @classmethod
    def measured(cls, bench: Bench) -> Self:
        imports, terms, seconds = _imports(bench), [], []
        for systems, layers, samples, particles in _SIZES:
            bench.show("Timing a step")
            trainer, samples = _trainer(bench, systems, layers, samples, particles), bench.at_most(samples)
            seconds.append(seconds_of(trainer.step))
            terms.append(_terms(systems, trainer.spec.network.evaluations, samples, particles))
        relative = np.array(terms) / np.array(seconds)[:, None]
        scale = relative.max(0)
        rates = nnls(relative / scale, np.ones(len(seconds)))[0] / scale
        params = bench.shape(bench.spec).params
        return cls(rates, _at_a_point(bench), imports, params, bench.spec.compute.word)

    def step(self, spec: Spec, shape: Shape, samples: int, systems: int) -> float:
        """Another p, as in `dimension`, is taken to cost in proportion, and float64 twice as much."""
        network = spec.network
        work = systems * max(0.25, shape.params / self.params) * spec.compute.word / self.word
        return float(self.rates @ _terms(work, network.evaluations, samples, network.particles))

    def on_a_grid(self, spec: Spec, shape: Shape, samples: int, systems: int) -> float:
        """For references. A single system of theirs is a grid, and is priced as three steps for each value of h."""
        points = spec.network.particles if systems == 1 else 0
        values = self.at_a_point * points * samples * spec.network.evaluations
        return self.step(spec, shape, samples, systems) + values / 3
