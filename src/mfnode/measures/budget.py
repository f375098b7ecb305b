"""Theorem 9's four terms as a model of the mean squared cost error, and the cheapest way to meet a target."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ErrorModel:
    """time exp(-rate S) + samples / N1 + particles / N2 + step h^order"""

    time: float
    rate: float
    samples: float
    particles: float
    step: float
    order: float

    def __call__(self, time: Any, samples: Any, particles: Any, step: Any) -> Any:
        return (
            self.time * np.exp(-self.rate * time)
            + self.samples / samples
            + self.particles / particles
            + self.step * step**self.order
        )

    def cheapest(self, error: float, longest_step: float, least: int) -> tuple[float, int, int, float]:
        """S, N1, N2 and h that reach `error` with the least work N1 N2 S / h, the sizes no less than `least`."""
        options = []
        shorter = {float(f"{longest_step * 2**-halvings:.2g}") for halvings in np.arange(0.25, 14, 0.25)}
        for step in (longest_step, *shorter):
            for share in np.geomspace(1e-3, 0.5, 28):
                time = step * max(1, math.ceil(math.log(self.time / (share * error)) / self.rate / step))
                left = error - self(time, math.inf, math.inf, step)
                if left > 0:
                    samples = max(least, math.ceil(2 * self.samples / left))
                    particles = max(least, math.ceil(self.particles / (left - self.samples / samples)))
                    options.append(
                        (
                            samples * particles * time / step,
                            (float(f"{time:.12g}"), samples, particles, float(step)),
                        )
                    )
        return min(options)[1]
