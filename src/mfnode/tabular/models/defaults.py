"""The settings that `fit` gives a table or a series. benchmarks/tables.py and series.py measure them."""

import math
from typing import Any

from mfnode.spec import Spec
from mfnode.spec.merging import merge
from mfnode.tabular.models.validation import LARGE, PATIENCE
from mfnode.tabular.reading.rows import Rows
from mfnode.tabular.reading.windows import Series
from mfnode.training.shapes import shape_of

_WORK = 2**24  # the most steps times numbers in a layer's cloud
_BATCH = 256
_COMMON = {
    "replicates": 1,
    "prior": {"kappa": 1.0},
    "network": {"layers": 4, "horizon": 4.0, "particles": 16},
    "training": {"scheme": "underdamped", "sigma": 0.02, "step": 0.4, "friction": 0.15, "minibatch": _BATCH},
}
_OWN_MODEL = {"training.step": 0.1, "network": {"horizon": 1.0, "particles": 32}}
_SERIES = {
    "problem": {"input": "offline", "extra_states": 2, "hidden": 0.2},
    "network": {"layers": 16, "horizon": 12.0},
    "training": {"sigma": 0.005, "minibatch": 128},
}


def _for_rows(rows: int, params: int, is_class: bool) -> tuple[dict[str, Any], int]:
    particles = 8 if params > 1024 else 16 if rows < 2000 else 32
    steps = min(max(2 ** int(math.log2(_WORK / (particles * params))), PATIENCE), 4096)
    sigma = (0.02 if is_class else 0.04) * min(
        1.0, math.sqrt(1000 / rows)
    )  # more rows need less of the prior
    training = {"sigma": round(sigma, 4), "minibatch": _BATCH if rows > _BATCH else None}
    settings = {"network.particles": particles, "training": training, "replicates": 3 if rows < LARGE else 1}
    return settings, steps if rows < LARGE else 4 * steps


def defaults(spec: Spec, source: Rows | Series, own_data: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """The settings that suit this table, and the most steps to take. `own_data` has the user's `data` keys."""
    if spec.problem.has_own_model:
        return merge(_COMMON, _OWN_MODEL), PATIENCE
    is_rows = isinstance(source, Rows)
    common = merge(_COMMON, {"data": {"linear_start": True, "encoding": "tuned" if is_rows else "plain"}})
    shape = shape_of(spec.changed({"data": common["data"] | own_data}))
    if isinstance(source, Rows):
        settings, most = _for_rows(len(source.y), shape.params, spec.problem.predicts == "classes")
        spread = {"a1": 0.0, "a2": 1.5 / math.sqrt(shape.state), "b": 1.0}
    else:
        settings, most = merge(_SERIES, {"problem.gap_lengths": source.paths.gap_lengths()}), 2048
        spread = {"a1": 0.0, "a2": 1.0, "a3": 2.0, "b": 1.0}
    return merge(common, {**settings, "init.scale": {group: spread[group] for group in shape.groups}}), most
