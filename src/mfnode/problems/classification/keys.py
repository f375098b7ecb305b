from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from mfnode.problems.ridge import RidgeFamily
from mfnode.spec import Spec
from mfnode.spec.shape import Shape


class Keys(RidgeFamily):
    """Example 2 with cross-entropy, on a built-in disc and ring or on the table in `data.file`.

    The disc and ring have their own defaults: `extra_states: 2`, `prior.kappa: 0.25`, `network.horizon: 8` and
    `training.sigma: 0.1`. Their state is the point, then the extra states, and its last two components are the
    logits. With `extra_states: 0` the plane itself must be bent.
    """

    kind: Literal["classification"]

    predicts = "classes"
    has_population = False
    # With the usual ones the entropy outweighs the data, and the optimum itself is at chance.
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "problem": {"extra_states": 2},
        "prior": {"kappa": 0.25},
        "network": {"horizon": 8.0},
        "training": {"sigma": 0.1},
    }

    def shape(self, spec: Spec, table: Shape | None) -> Shape:
        return self.with_groups(table or Shape(2 + self.extra_states, 2, {}, None))
