"""Fill the gaps of series with a stored run."""

from typing import cast

import numpy as np
import pandas as pd

from mfnode.errors import UserError
from mfnode.problems.interpolation import gaps
from mfnode.problems.interpolation.keys import Keys
from mfnode.problems.interpolation.smoother import Smoother
from mfnode.tabular.models.networks import Control, averaged
from mfnode.tabular.reading import windows
from mfnode.tabular.reading.columns import Columns
from mfnode.tabular.reading.encodings import Encoding
from mfnode.tabular.reading.series import Paths, row_times
from mfnode.training.build import Built

Replicates = list[tuple[Encoding, list[Control]]]
_MOST_CELLS = 10**7


def _overlapping(rows: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The starts of windows that give these rows context, and each row's window and place in it."""
    stride = max(1, cells // 2)
    starts, which = np.unique(np.maximum(rows - cells // 4, 0) // stride * stride, return_inverse=True)
    return starts, which, rows - starts[which]


def _corrections(built: Built, replicates: Replicates, series: windows.Hidden) -> np.ndarray:
    """What the networks add to the classical fill of the series' gaps."""
    keys, cells = cast(Keys, built.spec.problem), built.spec.network.layers
    added, rows = np.zeros_like(series.start), np.flatnonzero(np.isnan(series.seen).any(1))
    starts, which, place = _overlapping(rows, cells)
    for encoding, networks in replicates if len(rows) else ():
        scale = np.array(encoding["target_scaling"]["scale"])
        zeta = windows.cut(windows.zeta_of(series, scale, keys.input == "causal"), starts, cells, 0.0)
        paths, _ = averaged(built, networks, np.zeros((len(zeta), built.shape.state)), zeta)
        added[rows] += paths[which, place] * scale / len(replicates)
    return added


def filled(built: Built, replicates: Replicates, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The table's values [rows, channels], and the fill of each row that has a time."""
    first = replicates[0][0]
    if "smoothers" not in first:
        return _filled_in_cells(built, replicates, columns)
    paths = Paths.read(columns, first["clock"])
    starts = windows.classical([Smoother.parse(each) for each in first["smoothers"]], paths.each)
    fills = [
        start + _corrections(built, replicates, windows.Hidden(times, values, values, start))
        for (times, values), start in zip(paths.each, starts, strict=True)
    ]
    means = np.concatenate([values for _, values in paths.each])
    fill = np.where(np.isnan(means), np.concatenate(fills), means)[paths.place]
    return paths.observed, np.where(paths.place[:, None] < 0, np.nan, fill)


# Runs of release 0.1 binned times into cells of one width, and measured a window from its first value.


def _origin(path: np.ndarray, start: int) -> np.ndarray:
    """Each channel's latest value at the window's start, or else its first."""
    origin = np.full(path.shape[1], np.nan)
    for channel, values in enumerate(path.T):
        if len(known := np.flatnonzero(np.isfinite(values))):
            origin[channel] = values[known[max(0, int(np.searchsorted(known, start, "right")) - 1)]]
    return origin


def _path_in_cells(built: Built, replicates: Replicates, path: np.ndarray) -> np.ndarray:
    keys, cells = cast(Keys, built.spec.problem), built.spec.network.layers
    starts, which, place = _overlapping(np.arange(len(path)), cells)
    origins, each = np.array([_origin(path, start) for start in starts])[:, None], []
    for encoding, networks in replicates:
        seen = (windows.cut(path, starts, cells) - origins) / (scale := encoding["target_scaling"]["scale"])
        arrays = gaps.encode(seen, seen, keys.matrix(path.shape[1]), keys.input == "causal")
        each.append(averaged(built, networks, *arrays)[0] * scale)
    return (np.mean(each, 0) + origins)[which, place]


def _filled_in_cells(built: Built, replicates: Replicates, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    observed = np.stack([columns.numbers(name) for name in columns.keys.targets], 1)
    names, times, _, _ = row_times(columns)
    fill, spacing = np.full_like(observed, np.nan), replicates[0][0]["spacing"]
    for _, rows in pd.DataFrame({"name": names.to_numpy(), "time": times}).dropna().groupby("name"):
        cell = ((rows["time"] - rows["time"].min()) / spacing).round().astype(int).to_numpy()
        if cell.max() > _MOST_CELLS:
            raise UserError(
                f"{columns.table.name} spans more than {_MOST_CELLS:,} of this model's cells. Fit it again."
            )
        path = pd.DataFrame(observed[rows.index]).groupby(cell).mean().reindex(range(cell.max() + 1))
        fill[rows.index] = _path_in_cells(built, replicates, path.to_numpy())[cell]
    return observed, fill
