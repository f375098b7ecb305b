"""The variable that ties the particles of a run to the attributes that describe them.

`xarray.concat` and `xarray.merge` keep the variables of every input and the attributes of the first alone. A
variable over (replicate, s) stays with `theta` through both, so it shows whose attributes a selection has.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from mfnode.provenance import digest

NAME = "attribute_digest"
LONG_NAME = "digest of the attributes that describe these particles"
DIMENSIONS = ("replicate", "s")

# The sections of the spec that a reader of a run relies on, each with the keys that it does not.
_EXCLUDED_KEYS = {
    "problem": {"factory"},
    "data": {"file", "samples", "holdout"},
    "network": set(),
    "prior": {"factory"},
    "training": {"checkpoint_every", "checkpoint_at", "traced"},
}
_MODULUS = 2**48  # a float64 in [1, 2) represents every multiple of 1 / _MODULUS exactly
_REPLICATE_MULTIPLIER = 0x9E3779B97F4A7C15


def compute_digests(attributes: Mapping[str, Any]) -> np.ndarray:
    """Return a float64 in [1, 2) for each replicate of the run with these `attributes`."""
    spec = json.loads(attributes["spec"])
    shared: dict[str, Any] = {
        section: {key: value for key, value in spec.get(section, {}).items() if key not in excluded}
        for section, excluded in _EXCLUDED_KEYS.items()
    }
    shared |= {name: float(attributes.get(name, 0)) for name in ("time_before", "label_noise_train")}
    encodings = json.loads(attributes.get("encoding", "[]"))
    bases = np.array([int(digest([shared, encoding]), 16) for encoding in encodings or [None]], np.uint64)
    indices = np.arange(len(encodings) or spec.get("replicates", 1), dtype=np.uint64)
    return 1 + (bases + indices * np.uint64(_REPLICATE_MULTIPLIER)) % np.uint64(_MODULUS) / _MODULUS


def match_replicates(stored: np.ndarray, attributes: Mapping[str, Any]) -> list[int] | None:
    """Return the original replicate index of each row of `stored` [replicate, s].

    The result is None if any value was not computed from `attributes`. Rounding to float32 is allowed for.
    """
    digests = compute_digests(attributes)
    indices = {
        value: index
        for dtype in (np.float32, np.float64)
        for index, value in enumerate(digests.astype(dtype).tolist())
    }
    rows = [{indices.get(value, -1) for value in row} for row in stored.tolist()]
    if any(len(row) != 1 or -1 in row for row in rows):
        return None
    return [row.pop() for row in rows]
