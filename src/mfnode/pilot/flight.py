"""The pilot, from its first step to the config's text."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from mfnode.errors import UserError
from mfnode.pilot import regimes, text
from mfnode.pilot.bench import Bench, one_thread
from mfnode.pilot.request import Request
from mfnode.pilot.sizing import size
from mfnode.pilot.timing import Timing
from mfnode.userfiles import blaming_their_line

_LEAST_SECONDS, _MOST_SECONDS = 20.0, 45.0  # which leaves room in a minute for the imports
_SHARE = 0.25  # of the budget
_BAR = "Pilot: {percentage:3.0f}%|{bar:24}| {elapsed} {desc}"


@contextmanager
def _each_message_once() -> Iterator[None]:
    """The pilot builds the problem many times, and each build may say the same of it."""
    log, said = logging.getLogger("mfnode"), set()

    def is_new(record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return not was_said

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def fly(request: Request, progress: bool) -> tuple[str, list[str]]:
    """The config, and its summary."""
    seconds = min(_MOST_SECONDS, max(_LEAST_SECONDS, _SHARE * 60 * request.minutes))
    with (
        tqdm(total=seconds, bar_format=_BAR, disable=not progress) as bar,
        one_thread(),
        _each_message_once(),
        blaming_their_line(),
    ):
        bench = Bench(request.spec, seconds, bar)
        bench.shape(bench.spec).require_fit(request.spec)
        timing = Timing.measured(bench)
        found = regimes.find(bench, request)
        if all(regime.step >= regime.survey.stable_step for regime in found.found.values()):
            longest = max(regime.survey.step for regime in found.found.values())
            raise UserError(f"--set training.step: this problem is unstable at that step. Try {longest:g}.")
        sizing = size(bench, request, found, timing)
        chosen = sizing.chosen()
        bar.total = bench.spent
        bench.show("Done")
    return text.config(sizing, chosen), text.summary(sizing, chosen)
