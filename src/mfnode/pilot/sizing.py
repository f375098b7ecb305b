"""From the regimes to the studies: choose a scale, rehearse what may be run, and fit it to the budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mfnode.errors import Diverged, UserError
from mfnode.pilot import budget
from mfnode.pilot.bench import Bench
from mfnode.pilot.draft import Draft
from mfnode.pilot.entries import Entry
from mfnode.pilot.recipes import CLAIMS, Sizes
from mfnode.pilot.regimes import CONTRACTIVE, Regimes
from mfnode.pilot.rehearsal import rehearsed
from mfnode.pilot.request import Request
from mfnode.pilot.timing import Timing

_SCALES = (1, 2, 4)
_GROWTH = 8  # of the time, at most, from one scale to the next
_TO_FINISH = 3.0  # of the pilot's seconds, which are kept for choosing and writing


@dataclass
class Sizing:
    draft: Draft
    entries: dict[str, list[Entry]] = field(default_factory=dict)  # for each claim that applies, by regime
    refused: dict[str, str] = field(default_factory=dict)  # why each of the others does not

    @classmethod
    def at(cls, sizes: Sizes, regimes: Regimes, timing: Timing) -> "Sizing":
        sizing = cls(Draft(sizes.bench, sizes.request, regimes, timing, sizes.base))
        for kind, claim in CLAIMS.items():
            sizes.bench.show(f"Pricing {kind}")
            names = [name for name in claim.regimes if name in regimes.found]
            if claim.needs_lambda and not names:
                sizing.refused[kind] = f"it needs a positive lambda, but {regimes.missing[CONTRACTIVE]}."
                continue
            if claim.needs_optimum:
                names = [name for name in names if regimes.found[name].survey.mixes] or names
            for name in names or regimes.found:
                try:
                    sizing.draft.seconds(entry := claim.recipe(sizes, regimes.found[name]))
                    sizing.entries.setdefault(kind, []).append(entry)
                except UserError as refusal:
                    sizing.refused[kind] = str(refusal)
        sizing.refused = {kind: why for kind, why in sizing.refused.items() if kind not in sizing.entries}
        return sizing

    def seconds(self, entries: Sequence[Entry]) -> float:
        """Of a run with these studies. It is infinite if one of them is refused, as too large."""
        try:
            return budget.wall_seconds(map(self.draft.seconds, entries), self.draft.request.cores)
        except UserError:
            return float("inf")

    @property
    def options(self) -> dict[str, budget.Options]:
        return {kind: budget.options(entries, self.seconds) for kind, entries in self.entries.items()}

    def chosen(self) -> dict[str, Sequence[Entry]]:
        return budget.choose(self.options, self.seconds, 60 * self.draft.request.minutes)

    def seconds_for_all(self, option: int) -> float:
        """With that option, the first or the last, for every claim."""
        return self.seconds([entry for ways in self.options.values() for entry in ways[option]])

    def rehearse(self) -> None:
        """Rehearse what the budget now chooses, the cheapest first. That changes the prices, and so the choice."""
        bench = self.draft.bench
        done: set[str] = set()
        while self.entries and bench.left > _TO_FINISH:
            names = {entry.name for way in self.chosen().values() for entry in way} - done
            waiting = [entry for each in self.entries.values() for entry in each if entry.name in names]
            if not waiting:
                return
            waiting.sort(
                key=lambda entry: self.draft.seconds(entry).training / max(entry.counts.values(), default=1)
            )
            for index, entry in enumerate(waiting):
                share = (bench.left - _TO_FINISH) / (len(waiting) - index) ** 0.5
                self._rehearse(entry, share)
            done |= names

    def _rehearse(self, entry: Entry, seconds: float) -> None:
        """A study that diverges would stop the run, so it is left out."""
        siblings = self.entries[entry.kind]
        try:
            siblings[siblings.index(entry)] = rehearsed(self.draft, entry, seconds)
        except Diverged as refusal:
            siblings.remove(entry)
            if not siblings:
                del self.entries[entry.kind]
                self.refused[entry.kind] = str(refusal)


def size(bench: Bench, request: Request, regimes: Regimes, timing: Timing) -> Sizing:
    """At the largest scale at which the budget is sure to hold every study."""
    for scale in _SCALES:
        sizing = Sizing.at(Sizes(bench, request, scale), regimes, timing)
        training = sum(
            sizing.draft.seconds(entry).training for each in sizing.entries.values() for entry in each
        )
        if sizing.seconds_for_all(-1) + (_GROWTH - 1) * training / request.cores > 60 * request.minutes:
            break
    sizing.rehearse()
    if not sizing.entries:
        raise UserError("no study applies:\n" + "\n".join(map(": ".join, sizing.refused.items())))
    return sizing
