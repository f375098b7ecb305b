"""How long to train, and how far to trust the network, from data that it was not trained on.

A candidate averages the checkpoints of the last seven eighths of its training, and is then drawn back towards
its start. Both steady the choice, which on a small table is noisy.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from mfnode.prices.runs import checked
from mfnode.problems.interpolation import smoother
from mfnode.spec import Spec
from mfnode.tabular.models.networks import as_data, read_out
from mfnode.tabular.reading import encodings
from mfnode.tabular.reading.rows import Rows
from mfnode.tabular.reading.sources import table_of
from mfnode.tabular.reading.windows import Series
from mfnode.training.build import build
from mfnode.training.trainer import Trainer

FOLDS = 5
LARGE = 10_000  # rows, from which one fold and one network are enough
PATIENCE = 512  # steps that the search always takes
_FIRST = 16  # steps of the first candidate
_SHARES = np.linspace(0.1, 1, 10)
_WORTH = 0.005  # the share of the loss that a doubling must remove for the search to go on
_LEAST_GROUPS = 5  # of held-out observations, for a standard error


class Choice(NamedTuple):
    steps: int
    share: float  # the network's weight, the rest being its start's
    losses: np.ndarray  # of each independent group of held-out data


@dataclass(frozen=True)
class Trial:
    """Training and held-out data, and how predictions for the latter are scored."""

    spec: Spec
    arrays: list[np.ndarray]  # xi and zeta for training, then for holding out, with a row for each fold
    losses: Callable[[np.ndarray], np.ndarray]
    measure: str  # cross-entropy, or the name of the root of the mean loss
    errors: float  # how many standard errors a gain must be
    baselines: dict[str, float]  # the mean loss of other methods

    def score(self, loss: float) -> float:
        return loss if self.measure == "cross-entropy" else math.sqrt(loss)


def _of_rows(spec: Spec, count: int) -> Trial:
    spec = spec.changed({"data": {"folds": max(FOLDS, count // LARGE), "samples": None}})
    rows, folds = table_of(spec), range(FOLDS if count < LARGE else 1)
    assert isinstance(rows, Rows)
    coded, each = zip(*(rows.encoded(fold) for fold in folds), strict=True)
    arrays = [np.stack(column) for column in zip(*each, strict=True)]
    truth = np.concatenate([rows.y[rows.split(fold)[1]] for fold in folds])
    is_class, is_single = spec.problem.predicts == "classes", truth.shape[1] == 1
    unit = 1 if is_single else np.where(np.ptp(truth, 0) > 0, truth.std(0), 1)

    def losses(predicted: np.ndarray) -> np.ndarray:
        values = np.concatenate(list(map(encodings.in_units, predicted, arrays[2], coded)))
        if is_class:
            return -np.log((truth * values).sum(1).clip(1e-6))
        return np.square((values - truth) / unit).mean(1)

    measure = "cross-entropy" if is_class else "RMSE" if is_single else "standardised RMSE"
    return Trial(spec, arrays, losses, measure, 1.0, {})


def _of_series(spec: Spec, series: Series) -> Trial | None:
    """Observations are hidden in the latest quarter of one series, or in a quarter of several."""
    paths = series.paths.each
    held = min(len(paths[0][0]) // 4, 4096) if len(paths) == 1 else min(math.ceil(len(paths) / 4), 256)
    series = Series(spec := spec.changed({"data": {"holdout": held, "samples": None}}), series.paths)
    if not all(side.windows for side in series.sides):
        return None
    encoding, arrays = series.encoded(0)
    side, hidden, scale = series.sides[1], series.hidden(0, 1), np.array(encoding["target_scaling"]["scale"])
    residual, known = np.split(arrays[3][..., -2 * len(scale) :], 2, -1)
    if not known.any():
        return None
    unit = scale if len(scale) == 1 else 1

    def losses(predicted: np.ndarray) -> np.ndarray:
        squares = (known * np.square((predicted[0] - residual) * unit)).sum((1, 2))
        by_window = squares.reshape(side.passes, -1).sum(0)  # passes hide the same observations again
        return by_window * len(by_window) / known.sum()

    baselines = {}
    for name, causal in (("straight lines", False), ("last value", True)):
        moves = [smoother.by_lines(each.times, each.seen, causal) - each.start for each in hidden]
        baselines[name] = float(losses(np.nan_to_num(side.cut(moves) / scale)[None]).mean())
    measure = "RMSE" if len(scale) == 1 else "standardised RMSE"
    return Trial(spec, [array[None] for array in arrays], losses, measure, 2.0, baselines)


def trial_of(spec: Spec, source: Rows | Series) -> Trial | None:
    """None if there is too little data to hold any out."""
    spec = spec.changed({"training.checkpoint_at": None, "network.blocks": 1})
    return _of_rows(spec, len(source.y)) if isinstance(source, Rows) else _of_series(spec, source)


def checkpoints(steps: int) -> list[int]:
    """Four in each of the last three doublings."""
    return sorted({steps * part // (8 * 2**halving) for halving in range(3) for part in (5, 6, 7, 8)})


def checkpoint_weights(s: np.ndarray, share: float) -> np.ndarray:
    """For a run with these checkpoints, from 0 on. Each doubling of time in the average counts alike."""
    weights = np.diff(np.log(np.maximum(s, s[-1] / 8)))
    return np.r_[1 - share, share * weights / weights.sum()]


def candidates(trial: Trial, most: int, progress: bool) -> list[Choice]:
    """The start, then the best share after 16, 32, ... steps, until a doubling has brought no gain."""
    built = build(trial.spec)
    checked(trial.spec, built.shape)
    trainer = Trainer(built, range(len(trial.arrays[0])), as_data(*trial.arrays[:2]))
    held = trainer.placed(as_data(*trial.arrays[2:]))

    def predicted() -> np.ndarray:
        return read_out(built, trainer.state.theta, held).cpu().numpy().astype(float)

    seen, steps = {0: predicted()}, _FIRST
    found = [Choice(0, 0.0, trial.losses(seen[0]))]
    if len(found[0].losses) < _LEAST_GROUPS:
        return found
    with tqdm(desc="Validating", total=most, unit="step", delay=1, leave=False, disable=not progress) as bar:
        while steps <= most:
            marks = checkpoints(steps)
            for mark in (mark for mark in marks if mark not in seen):
                bar.update(mark - trainer.taken)
                trainer.step(mark - trainer.taken)
                seen[mark] = predicted()
            mean = np.average([seen[mark] for mark in marks], 0, checkpoint_weights(np.r_[0, marks], 1)[1:])
            shares = [
                Choice(steps, share, trial.losses(seen[0] + share * (mean - seen[0]))) for share in _SHARES
            ]
            before = _best(found).losses.mean()
            found.append(_best(shares))
            if steps >= PATIENCE and found[-1].losses.mean() >= (1 - _WORTH) * before:
                break
            steps *= 2
    return found


def _best(choices: list[Choice]) -> Choice:
    return min(choices, key=lambda choice: choice.losses.mean())


def chosen(trial: Trial, tried: list[Choice]) -> Choice:
    """The best candidate, or the start if the gain over that is unclear."""
    start, best = tried[0], _best(tried)
    gain = start.losses - best.losses
    return (
        best if best.steps and gain.mean() > trial.errors * gain.std(ddof=1) / math.sqrt(len(gain)) else start
    )


def summary(trial: Trial, start: Choice, choice: Choice) -> str:
    before, after = (f"{trial.score(each.losses.mean()):.4g}" for each in (start, choice))
    opening = f"Cross-validated {trial.measure} {after}."
    if trial.baselines:
        others = ", ".join(f"{name} {trial.score(loss):.4g}" for name, loss in trial.baselines.items())
        opening = f"{trial.measure} in held-out observations {after}, beside {others}."
    origin = (
        "the smoother"
        if trial.baselines
        else "the linear fit"
        if trial.spec.data.linear_start
        else "the start"
    )
    if not choice.steps:
        return f"{opening} The network showed no clear gain, so the model is {origin} alone."
    return f"{opening} That is after {choice.steps} steps of the network, from {before} for {origin} alone."
