"""One study of the config, before and after it is given its replicates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mfnode.measures.verdicts import RESOLUTION
from mfnode.studies import kinds

LEAST, MOST = 16, 8192  # replicates
# A row's margin, in its standard errors. The studies themselves ask for the second.
LEAN, SAFE = 3.0, 4.0
FOR_NOISE = RESOLUTION / 3  # the margin of an identity, as a share of its value. The rest is left for biases


@dataclass(frozen=True)
class Entry:
    kind: str
    regime: str
    why: str  # the reason for its keys, in a sentence or two
    keys: Mapping[str, Any] = field(default_factory=dict)  # the study's own, and dotted ones of its spec
    # For each key that counts replicates: one replicate's variance in the noisiest row, over its margin squared
    noise: Mapping[str, float] = field(default_factory=dict)
    evidence: str = ""  # where the noise comes from, if it was measured
    trouble: str = ""  # why a rehearsal could not see the claim
    sureness: float = SAFE

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.regime}"

    @property
    def counts(self) -> dict[str, int]:
        wanted = {key: 8 * math.ceil(self.sureness**2 * noise / 8) for key, noise in self.noise.items()}
        return {key: min(MOST, max(LEAST, count)) for key, count in wanted.items()}

    @property
    def at_ease(self) -> "Entry":
        return replace(self, sureness=SAFE)

    def changed(self, keys: Mapping[str, Any]) -> "Entry":
        return replace(self, keys={**self.keys, **keys})

    def plain(self) -> dict[str, Any]:
        """As it stands under `studies`."""
        keys, fields = {**self.counts, **self.keys}, kinds()[self.kind].model_fields
        own = {key: value for key, value in keys.items() if key in fields}
        in_spec = {key: value for key, value in keys.items() if key not in fields}
        head = {"name": self.name, "kind": self.kind, "regime": self.regime}
        return head | own | ({"set": in_spec} if in_spec else {})


def slope_noise(levels: Sequence[float], margin: float, reference: int | None = None) -> float:
    """The `noise` of a log-log slope, if each level's error is the square of an independent Gaussian.

    A `reference` is cut into blocks, over which each level averages.
    """
    sizes = np.array(levels, float)
    centred = np.log(sizes) - np.log(sizes).mean()
    variances = 2 * (sizes / reference if reference else 1)
    return float((centred**2 * variances).sum() / (centred @ centred) ** 2 / margin**2)
