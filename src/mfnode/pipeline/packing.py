"""Share a study's training among jobs: short runs together, and a long run's replicates apart."""

import math
from dataclasses import replace
from itertools import pairwise

from mfnode.pipeline.tasks import Run, Share
from mfnode.prices.price import Price, total
from mfnode.prices.runs import estimate_training

_MOST_SHARES = 64  # of one run
_GPU_GAIN = 30  # prices are for one core, and a job that must have a GPU is given this much more


def _shares(run: Run, seconds: float) -> list[tuple[Share, Price]]:
    whole, replicates = estimate_training(run.spec, run.shape), run.spec.replicates
    alone = estimate_training(run.spec.model_copy(update={"replicates": 1}), run.shape)
    # Replicates that step together share the time of each call, so cutting finer than this gains nothing.
    worthwhile = math.ceil(2 * whole.seconds / alone.seconds) - 1
    count = max(1, min(math.ceil(whole.seconds / seconds), worthwhile, replicates, _MOST_SHARES))
    if count == 1:
        return [(Share(run, 0, replicates), whole)]
    largest = estimate_training(
        run.spec.model_copy(update={"replicates": math.ceil(replicates / count)}), run.shape
    )
    edges = [replicates * part // count for part in range(count + 1)]
    price = replace(largest, disk=whole.disk / count)
    return [(Share(run, first, stop), price) for first, stop in pairwise(edges)]


def packed(runs: list[Run], seconds: float) -> list[tuple[list[Share], Price]]:
    """Each job's shares and price. No job takes more than about `seconds`, unless one replicate does."""
    jobs: list[tuple[list[Share], Price]] = []
    for run in runs:
        room = seconds * (_GPU_GAIN if run.spec.compute.device == "cuda" else 1)
        for share, price in _shares(run, room):
            if jobs and share.is_whole and jobs[-1][1].seconds + price.seconds <= room:
                shares, so_far = jobs.pop()
                jobs.append(([*shares, share], total([so_far, price])))
            else:
                jobs.append(([share], price))
    return jobs
