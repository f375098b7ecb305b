"""Which studies fit in the budget: as many claims as possible, and then each as well as possible."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from mfnode.pilot.draft import Seconds
from mfnode.pilot.entries import LEAN, Entry

_START_AND_REPORT = 15.0  # seconds of a run that no second core shortens
Options = Sequence[Sequence[Entry]]  # the ways to test one claim, from the plainest to the best


def options(entries: Sequence[Entry], time_of: Callable[[Sequence[Entry]], float]) -> Options:
    """For a claim's entries in its regimes. One that a rehearsal could not see is used only if none other is."""
    first, *others = [entry for entry in entries if not entry.trouble] or entries[:1]
    # Studies in one regime share their optimum, so another regime must be far cheaper to be the plainest way.
    cheapest = next((other for other in others if 2 * time_of([other]) < time_of([first])), first)
    ways = [[replace(cheapest, sureness=LEAN)], [cheapest]]
    return ways + [way for other in others for way in ([other], [other, first])]


def wall_seconds(studies: Iterable[Seconds], cores: int) -> float:
    """Of `mfnode run` on so many cores."""
    studies = list(studies)
    shared = {key: seconds for study in studies for key, seconds in study.shared.items()}
    work = sum(study.training + study.alone for study in studies) + sum(shared.values())
    longest = max(
        (study.training / cores + study.alone + sum(study.shared.values()) for study in studies), default=0
    )
    return _START_AND_REPORT + max(work / cores, longest)


def choose(
    claims: Mapping[str, Options], time_of: Callable[[Sequence[Entry]], float], seconds: float
) -> dict[str, Sequence[Entry]]:
    """In rounds. Each gives every claim its next option while there is time, the cheapest first.

    The cheapest claim is taken whatever the budget, since a config needs a study.
    """
    chosen: dict[str, Sequence[Entry]] = {}

    def time_with(claim: str, way: Sequence[Entry]) -> float:
        return time_of([entry for each in {**chosen, claim: way}.values() for entry in each])

    waiting = set(claims)
    for round_ in range(max(map(len, claims.values()))):
        offers = {
            claim: ways[round_] for claim, ways in claims.items() if claim in waiting and round_ < len(ways)
        }
        waiting = set()
        while offers:
            claim = min(offers, key=lambda claim: time_with(claim, offers[claim]))
            if chosen and time_with(claim, offers[claim]) > seconds:
                break
            chosen[claim] = offers.pop(claim)
            waiting.add(claim)
    return {claim: chosen[claim] for claim in claims if claim in chosen}


def minutes_for(seconds: float) -> int:
    """A budget that covers this time, with a fifth to spare since the next pilot will measure it anew."""
    return math.ceil(1.2 * seconds / 60)
