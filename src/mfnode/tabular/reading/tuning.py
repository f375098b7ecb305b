"""`data.encoding: tuned`: what makes a small network work on skewed, wide or partly irrelevant columns.

Each step was kept for its gain on the `choosing` tables of benchmarks/tables.py.
"""

from typing import Any

import numpy as np

from mfnode.measures import linear
from mfnode.tabular.reading.encodings import Encoding, standardised, start_of, unpowered, with_warps

_QUANTILES = np.linspace(0, 1, 17)
_FEW_LEVELS = 4  # up to which a column's indicators are always inputs
_ROOMY = 24  # inputs, up to which all indicators are
_MOST_INPUTS = 48
_SHARPNESS = 0.6  # the power of its relevance that scales an input
_ROWS_FOR_TREES = 4000
Groups = list[tuple[np.ndarray, bool]]  # each column's components, and whether they are indicators


def _warp(z: np.ndarray, index: int) -> dict[str, Any]:
    """Halfway from a component to its normal scores. That evens out a skew, and still tells outliers apart."""
    from scipy.special import ndtri

    knots, which = np.unique(np.quantile(z, _QUANTILES), return_inverse=True)
    heights = np.bincount(which, ndtri(_QUANTILES.clip(0.01, 0.99))) / np.bincount(which)
    scores = np.interp(z, knots, heights)
    heights = (heights - scores.mean()) / scores.std()
    spread = (np.interp(z, knots, heights) + z).std()
    return {"of": index, "knots": knots.tolist(), "heights": (heights / spread).tolist(), "slope": 1 / spread}


def _row_weights(z: np.ndarray, y: np.ndarray, is_whole: np.ndarray) -> np.ndarray:
    """Rows with a missing input count for less, by as much as a fit to the others misses them more."""
    if is_whole.all() or is_whole.sum() < max(10, 2 * z.shape[1]):
        return np.ones(len(y))
    coefficients, left_out = linear.ridge_left_out(z[is_whole], y[is_whole], np.ones(is_whole.sum()))
    usual = np.mean((left_out - y[is_whole]) ** 2)
    gappy = np.mean((linear.predict(coefficients, z)[:, 0] - y)[~is_whole] ** 2)
    return np.where(is_whole | (gappy <= usual), 1.0, max(1e-6, usual / (gappy or 1)))


def _mixture(components: np.ndarray, plain: int, y: np.ndarray, is_whole: np.ndarray) -> list[dict[str, Any]]:
    """Ridge fits to a target, its root and its logarithm, with the weights that best predict left-out rows.

    One more sees only the first `plain` components, for where warps add nothing but noise.
    """
    from scipy.optimize import nnls

    kinds = [(1.0, plain), (1.0, components.shape[1])]
    if y.min() >= 0 and y.max() > 1.5 * y.min():
        kinds += [(power, components.shape[1]) for power in ((0.5, 0.0) if y.min() > 0 else (0.5,))]
    parts, errors, counts = [], [], _row_weights(components[:, :plain], y, is_whole)
    for power, width in kinds:
        powered = y**power if power else np.log(y)
        coefficients, left_out = linear.ridge_left_out(components[:, :width], powered, counts)
        coefficients = np.insert(coefficients[:, 0], width, np.zeros(components.shape[1] - width))
        part = {"power": power, "top": powered.max() + powered.std() / 2, "gain": 1.0}
        if power != 1:  # so that it is right on average
            part["gain"] = y.sum() / max(unpowered(left_out, part).sum(), 1e-300)
        parts.append(part | {"coefficients": coefficients.tolist()})
        errors.append(np.sqrt(counts) * (unpowered(left_out, part) - y) / (y.std() or 1))
    # The last row asks for a sum of 1.
    weights = nnls(np.vstack([np.transpose(errors), np.ones(len(parts))]), np.r_[np.zeros(len(y)), 1])[0]
    return [
        part | {"weight": weight / weights.sum()}
        for part, weight in zip(parts, weights, strict=True)
        if weight
    ]


def _inputs(
    groups: Groups, warped: dict[int, int], components: np.ndarray, slopes: np.ndarray
) -> list[dict[str, Any]]:
    """Each input as a sum of components. A column of many categories is summed up by its linear effect."""
    is_roomy = sum(len(indices) for indices, _ in groups) <= _ROOMY
    inputs = []
    for indices, are_indicators in groups:
        if not are_indicators or len(indices) <= 2:
            inputs.append({"of": [warped.get(indices[0], int(indices[0]))], "weights": [1.0]})
            continue
        if len(indices) <= _FEW_LEVELS or is_roomy:
            inputs += [{"of": [index], "weights": [1.0]} for index in indices.tolist()]
        if len(indices) > _FEW_LEVELS:
            effect = np.linalg.svd(slopes[indices], full_matrices=False)[0][:, 0]
            spread = (components[:, indices] @ effect).std() or 1
            inputs.append({"of": indices.tolist(), "weights": (effect / spread).tolist()})
    return inputs


def _by_relevance(
    inputs: list[dict[str, Any]], components: np.ndarray, zeta: np.ndarray
) -> list[dict[str, Any]]:
    """The most relevant inputs, scaled by how much randomised trees rely on each."""
    from sklearn.ensemble import ExtraTreesRegressor

    rows = slice(_ROWS_FOR_TREES)
    values = np.column_stack([components[rows, each["of"]] @ each["weights"] for each in inputs])
    trees = ExtraTreesRegressor(20, min_samples_leaf=3, random_state=0)
    relevance = np.sqrt(
        trees.fit(values, zeta[rows] if zeta.shape[1] > 1 else zeta[rows, 0]).feature_importances_.clip(0)
    )
    kept = np.sort(np.argsort(-relevance, kind="stable")[:_MOST_INPUTS])
    gains = (relevance[kept] + 0.1 * relevance.mean() + 1e-9) ** _SHARPNESS
    gains /= np.sqrt(np.mean(gains**2))
    return [
        {"of": inputs[at]["of"], "weights": np.multiply(inputs[at]["weights"], gain).tolist()}
        for at, gain in zip(kept, gains, strict=True)
    ]


def tuned(x: np.ndarray, y: np.ndarray, groups: Groups, encoding: Encoding, is_fitted: bool) -> Encoding:
    """The keys that this encoding adds. Unless `is_fitted`, they give the same shapes and learn nothing."""
    is_class, z = "target_scaling" not in encoding, standardised(x, encoding["feature_scaling"])
    zeta = y if is_class else standardised(y, encoding["target_scaling"])
    if not is_fitted:
        nothing = np.zeros((z.shape[1] + 1, y.shape[1]))
        added = {"inputs": _inputs(groups, {}, z, nothing)[:_MOST_INPUTS], "linear_start": nothing.tolist()}
        return added if is_class else added | {"residual_scale": [1.0] * y.shape[1]}
    numeric = [int(indices[0]) for indices, are_indicators in groups if not are_indicators]
    warps = [_warp(z[:, index], index) for index in numeric if len(np.unique(z[:, index])) >= 5]
    components = with_warps(z, warps)
    slopes = (linear.linear_classifier if is_class else linear.ridge)(components, zeta)
    warped = {warp["of"]: z.shape[1] + at for at, warp in enumerate(warps)}
    added = {
        "warps": warps,
        "inputs": _by_relevance(_inputs(groups, warped, components, slopes), components, zeta),
    }
    if is_class:
        return added | {"linear_start": slopes.tolist()}
    added["mixtures"] = [_mixture(components, z.shape[1], target, np.isfinite(x).all(1)) for target in y.T]
    missed = (zeta - start_of(components, encoding | added)).std(0)
    return added | {"residual_scale": np.maximum(missed, 1e-3).tolist()}
