"""The config as a person would write it, with the reason for each choice, and the summary for the terminal."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mfnode.pilot import budget
from mfnode.pilot.draft import Draft
from mfnode.pilot.entries import LEAST, Entry
from mfnode.pilot.recipes import CLAIMS
from mfnode.pilot.regimes import CONTRACTIVE, ENOUGH_LEARNT, Regime
from mfnode.pilot.sizing import Sizing
from mfnode.prices.price import duration
from mfnode.spec.merging import dotted, merge
from mfnode.spec.yaml_io import dump_yaml
from mfnode.studies import kinds

Chosen = Mapping[str, Sequence[Entry]]
_WIDTH = 110
_WHY_IN_BASE = {
    "problem.nodes": "The law is a fixed sample or quadrature of this size. Studies cost in proportion to it.",
    "data.rows": "Only so many of the table's rows, drawn once, define the law. Studies cost in proportion.",
    "data.samples": "Where a claim holds for any data, a few samples keep its study cheap.",
    "prior.kappa": "The default prior, unless a regime sets another.",
    "network.layers": "A small network shows the rates as well as a large one. Studies that vary a size set it.",
}


def _comment(text: str, indent: int = 0) -> list[str]:
    """It is wrapped at any white space, so no text of the user's can begin a line of its own."""
    lead = " " * indent + "# "
    words = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return textwrap.wrap(words, _WIDTH, initial_indent=lead, subsequent_indent=lead, break_on_hyphens=False)


def _flow(value: Any) -> str:
    """On one line."""
    return dump_yaml(value, inline=True)


def summary(sizing: Sizing, chosen: Chosen) -> list[str]:
    """What the config will decide, what it leaves out, and what budget would change that."""
    request, entries = sizing.draft.request, [entry for way in chosen.values() for entry in way]
    cores, seconds = "one core" if request.cores == 1 else f"{request.cores} cores", sizing.seconds(entries)
    lines = [
        f"It tests {len(chosen)} of the {len(CLAIMS)} claims, and should take about {duration(seconds)} on {cores}."
    ]
    if undecided := [kind for kind in sizing.entries if kind not in chosen]:
        lines.append(f"A budget of {request.minutes:g} min leaves undecided: {', '.join(undecided)}.")
    if (undecided or seconds > 60 * request.minutes) and math.isfinite(needed := sizing.seconds_for_all(0)):
        lines.append(
            f"--minutes {budget.minutes_for(needed)} would do for all {len(sizing.entries)} that apply."
        )
    if lean := [entry.kind for entry in entries if entry.counts != entry.at_ease.counts]:
        lines.append(f"With few replicates to spare, these may end inconclusive: {', '.join(lean)}.")
    if troubled := [entry.kind for entry in entries if entry.trouble]:
        lines.append(f"In a rehearsal these could not see their claim: {', '.join(troubled)}.")
    if sizing.refused:
        lines.append(f"These do not apply, for reasons that the config gives: {', '.join(sizing.refused)}.")
    return lines


def config(sizing: Sizing, chosen: Chosen) -> str:
    draft = sizing.draft
    request = draft.request
    opening = (
        f"Sized by `mfnode init` to {request.minutes:g} min. Run it with: mfnode run --cores {request.cores}"
    )
    seeds = "The figures below are the pilot's, whose random numbers no study shares."
    lines = [*_comment(opening), *_comment(" ".join([*summary(sizing, chosen), seeds])), ""]
    lines += ["base:", *_base(draft), "", "regimes:"]
    for regime in draft.regimes.found.values():
        lines += _regime(draft, regime)
    for name, reason in draft.regimes.missing.items():
        lines += _comment(f"There is no {name} regime: {reason}.", 2)
    lines += ["", "studies:"]
    for entry in (entry for way in chosen.values() for entry in way):
        lines += [*_study(draft, entry), ""]
    return "\n".join([*lines, *_left_out(sizing, chosen), *_jobs(draft)]) + "\n"


def _base(draft: Draft) -> Iterator[str]:
    shape = draft.bench.shape(draft.bench.spec)
    for section, values in draft.base.items():
        keys = [key for key, _ in dotted({section: values})]
        notes = [f"A particle has p = {shape.params}, and the state d = {shape.state}."] * (
            section == "problem"
        )
        notes += [_WHY_IN_BASE[key] for key in keys if key in _WHY_IN_BASE and not draft.request.fixes(key)]
        if fixed := [key for key in keys if key in draft.request.fixed]:
            notes.append(f"You fixed {', '.join(fixed)}.")
        yield from _comment(" ".join(notes), 2)
        yield f"  {section}: {_flow(values)}"


def _regime(draft: Draft, regime: Regime) -> Iterator[str]:
    survey, constants = regime.survey, regime.constants
    costs = f"The data take the training cost from {survey.untrained:.3g} to {survey.trained:.3g}."
    sampled = f"sigma^2 kappa is {constants.pull:.3g}, against a sampled L of {constants.lipschitz:.3g}."
    if regime.name == CONTRACTIVE:
        purpose = f"For the claims that need a positive lambda: {sampled} {costs}"
    else:
        purpose = f"For an optimum that the data shape. {costs} Here {sampled}"
        if regime.is_hurried:
            purpose += " The pilot had no time to try a weaker prior."
        elif survey.fall < ENOUGH_LEARNT and regime.strength:
            purpose += " The pilot found no weaker prior that settles soon enough to be studied."
    relaxes = (
        f"relaxes in {survey.relaxation:.2g}" if math.isfinite(survey.relaxation) else "was not seen to relax"
    )
    pace = (
        f"Training {relaxes}, and the prior alone in {survey.prior_time:.2g}. A step of {survey.stable_step:.2g} "
        "would be unstable. Unless you fixed them, the time is several relaxations and the step well under both."
    )
    yield from _comment(f"{purpose} {pace}", 2)
    yield f"  {regime.name}: {_flow(merge({}, draft.changes[regime.name]))}"


def _study(draft: Draft, entry: Entry) -> Iterator[str]:
    study, seconds = kinds()[entry.kind], draft.seconds(entry)
    notes = [f"{study.source}. {entry.why}"]
    if entry.counts and not draft.request.fixes("replicates"):
        if max(entry.counts.values()) == LEAST:
            notes.append("The fewest replicates are enough.")
        else:
            source = entry.evidence or "the variance that Gaussian errors would have"
            notes.append(f"Replicates put {entry.sureness:g} standard errors in the margin, from {source}.")
    if entry.trouble:
        notes.append(f"A rehearsal could not see the claim: {entry.trouble}")
    notes.append(f"About {duration(seconds.training + seconds.alone + sum(seconds.shared.values()))}.")
    yield from _comment(" ".join(notes), 2)
    for index, (key, value) in enumerate(draft.plain(entry).items()):
        yield f"  {' ' if index else '-'} {key}: {_flow(value)}"


def _left_out(sizing: Sizing, chosen: Chosen) -> Iterator[str]:
    for kind, ways in sizing.options.items():
        if kind not in chosen:
            entries = [entry for way in chosen.values() for entry in way]
            more = sizing.seconds([*entries, *ways[0]]) - sizing.seconds(entries)
            cost = (
                f"it would take {duration(more)} more"
                if math.isfinite(more)
                else "it would not fit in memory"
            )
            yield from _comment(f"{kind} is left out: {cost}. To run it all the same, add:", 2)
            yield f"  # - {_flow(sizing.draft.plain(ways[0][0]))}"
    for kind, reason in sizing.refused.items():
        yield from _comment(f"{kind} is left out: {reason}", 2)
    others = ", ".join(kind for kind in kinds() if kind not in CLAIMS)
    yield from _comment(f"These are left out because they test none of the paper's claims: {others}.", 2)


def _jobs(draft: Draft) -> list[str]:
    request = draft.request
    if request.cores == 1:
        return []
    return [
        "",
        f"job_minutes: {_flow(min(2, request.minutes / 4))}  # so that a long study is shared among the cores",
    ]
