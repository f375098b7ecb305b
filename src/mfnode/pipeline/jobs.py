"""A task with its price, and what a rule asks of the scheduler for it."""

import math
from dataclasses import dataclass

from mfnode.pipeline.tasks import Task
from mfnode.prices.devices import on_gpu
from mfnode.prices.price import Price

SHORT = 120  # seconds. A longer job is given threads, and is not grouped with others
# Seconds for a submission to start Snakemake twice and import torch from a shared file system with a cold cache
SUBMISSION_STARTUP = 180
_TIME_MARGIN = 4  # an estimate can be three times too low, and a node can be slower than the one it is for


@dataclass(frozen=True)
class Job:
    task: Task
    price: Price
    devices: frozenset[str] = frozenset()  # the `compute.device` of all that it trains

    @property
    def is_short(self) -> bool:
        return self.price.seconds <= SHORT

    @property
    def threads(self) -> int:
        return 1 if self.is_short else 8

    def gpus(self, offered: bool) -> int:
        return int("cuda" in self.devices or (offered and "auto" in self.devices))

    def memory_mb(self, attempt: int, has_gpu: bool) -> int:
        price = on_gpu(self.price) if has_gpu else self.price
        return math.ceil(attempt * max(1500, 1.5 * price.memory / 1e6))

    def minutes(self, attempt: int, starts_submission: bool) -> int:
        """Return the time limit. A group's is the sum of its jobs', so only one of them `starts_submission`."""
        startup = SUBMISSION_STARTUP if starts_submission else 0
        return attempt * max(1, math.ceil((startup + _TIME_MARGIN * self.price.seconds) / 60))
