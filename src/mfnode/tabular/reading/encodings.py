"""From a row's numbers and indicators to the network's state, and from its read-out to the target's units.

An encoding is stored as JSON, and docs/own-data.md lists its keys. It comes from the training rows alone.
"""

from typing import Any

import numpy as np
import pandas as pd

from mfnode.measures import linear

Encoding = dict[str, Any]
_FURTHEST = 1e15  # standard deviations, so that single precision holds any input


def scaling(values: np.ndarray, indicator: np.ndarray | bool = False) -> dict[str, list[float]]:
    """Each component's mean, scale and range. One that varies only by rounding has scale 0."""
    frame = pd.DataFrame(values)
    low, high = frame.min().fillna(0), frame.max().fillna(0)
    rounding = np.where(frame.nunique() <= 4, 2e-7, 1e-13) * np.maximum(low.abs(), high.abs())
    # Indicators share one scale: their own would blow up a rare category.
    scale = np.where(high - low > rounding, np.where(indicator, 0.5, frame.std(ddof=0)), 0)
    return {
        "mean": frame.mean().fillna(0).tolist(),
        "scale": scale.tolist(),
        "low": low.tolist(),
        "high": high.tolist(),
    }


def standardised(values: np.ndarray, scaling: dict[str, list[float]]) -> np.ndarray:
    """A missing value, and a column that was constant in training, stand at the training mean."""
    scale = np.array(scaling["scale"])
    return np.nan_to_num((values - scaling["mean"]) / np.where(scale > 0, scale, np.inf)).clip(
        -_FURTHEST, _FURTHEST
    )


def with_warps(z: np.ndarray, warps: list[dict[str, Any]]) -> np.ndarray:
    """The standardised components, then an evened-out copy of some of them."""
    copies = [
        np.interp(z[:, warp["of"]], warp["knots"], warp["heights"]) + warp["slope"] * z[:, warp["of"]]
        for warp in warps
    ]
    return np.column_stack([z, *copies])


def unpowered(fitted: np.ndarray, part: dict[str, Any]) -> np.ndarray:
    """Undo a fit's `power` of the target, in which 0 stands for the logarithm. `top` bounds what that blows up."""
    if part["power"] == 1:
        return fitted
    fitted = np.minimum(fitted, part["top"])
    return part["gain"] * (np.exp(fitted) if part["power"] == 0 else np.maximum(fitted, 0) ** 2)


def start_of(components: np.ndarray, encoding: Encoding) -> np.ndarray:
    """The linear fit: logits, or standardised targets."""
    if "mixtures" not in encoding:
        return linear.predict(encoding["linear_start"], components)
    targets = [
        sum(
            part["weight"] * unpowered(linear.predict(part["coefficients"], components), part)
            for part in parts
        )
        for parts in encoding["mixtures"]
    ]
    return standardised(np.column_stack(targets), encoding["target_scaling"])


def states(features: np.ndarray, encoding: Encoding) -> np.ndarray:
    """The inputs, any extra components, and the linear fit. Then zeros, if the network learns what that misses."""
    components = with_warps(standardised(features, encoding["feature_scaling"]), encoding.get("warps", []))
    inputs = components
    if "inputs" in encoding:
        inputs = np.column_stack([components[:, each["of"]] @ each["weights"] for each in encoding["inputs"]])
    start = start_of(components, encoding)
    blocks = [inputs, np.zeros((len(start), encoding["extra_states"])), start]
    return np.hstack([*blocks, np.zeros_like(start)] if "residual_scale" in encoding else blocks)


def _fit_within(xi: np.ndarray, outputs: int) -> np.ndarray:
    return xi[:, -2 * outputs : -outputs]


def targets(y: np.ndarray, xi: np.ndarray, encoding: Encoding) -> np.ndarray:
    """zeta for rows with these targets and states."""
    zeta = standardised(y, encoding["target_scaling"]) if "target_scaling" in encoding else y
    if "residual_scale" in encoding:
        return (zeta - _fit_within(xi, y.shape[1])) / encoding["residual_scale"]
    return zeta


def in_units(read_out: np.ndarray, xi: np.ndarray, encoding: Encoding) -> np.ndarray:
    """The inverse of `targets`."""
    if "residual_scale" in encoding:
        read_out = _fit_within(xi, read_out.shape[-1]) + read_out * encoding["residual_scale"]
    scaling = encoding.get("target_scaling", {"mean": 0, "scale": 1})
    return read_out * scaling["scale"] + scaling["mean"]
