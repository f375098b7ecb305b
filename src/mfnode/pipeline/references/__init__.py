"""What a study can ask for besides runs: a module for each kind of `Need`, found by its name.

Each has `make(spec, inputs)`, which returns a dataset. It is handed the files of the need's own `inputs`, and
reads no other result. `mfnode.prices.references` says what it costs.
"""

from collections.abc import Mapping
from pathlib import Path

Inputs = Mapping[str, Path]
# These need no GPU, whatever `compute.device` says.
ON_THE_CPU = frozenset({"baselines", "drawn_costs", "flow", "picard"})
