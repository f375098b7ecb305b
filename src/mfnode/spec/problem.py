"""What the keys of every `problem.kind` have in common. Each kind's own are in its folder of `mfnode.problems`."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator

from mfnode import problems
from mfnode.errors import UserError
from mfnode.spec.merging import DEFAULT_KIND, as_keys
from mfnode.spec.section import Section, is_code, suggest, wrong
from mfnode.spec.shape import Shape

if TYPE_CHECKING:
    from mfnode.spec import Spec

Matrix = tuple[tuple[float, ...], ...]
Nodes = Annotated[int, Field(ge=2, le=2**16)]
MAX_GAUSS_NODES = 2048  # finding them takes time in proportion to the cube of their number


def check_gauss_nodes(node_count: int) -> None:
    """Reject a `problem.nodes` that is too large for a Gauss-Legendre quadrature."""
    if node_count > MAX_GAUSS_NODES:
        raise UserError(
            f"problem.nodes: a Gauss-Legendre quadrature has at most {MAX_GAUSS_NODES:,} nodes, not "
            f"{node_count:,}. Lower it."
        )


def convert_to_json(value: Any, key: str) -> Any:
    """Return `value`, which lies at the dotted `key`, as a run file stores it, or reject it if that changes it."""
    if isinstance(value, Mapping):
        for name in value:
            if not isinstance(name, str):
                raise wrong(key, f"the key {name!r:.60} is not text. Put it in quotes, or give a list.")
        return {name: convert_to_json(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item, key) for item in value]
    if isinstance(value, PurePath):
        return str(value)
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise wrong(
            key,
            f"a {type(value).__name__} cannot be stored in a run file. Give numbers, text, booleans, lists or "
            "mappings, or give the mfnode.Problem itself as `problem`.",
        )
    return value


class ProblemKeys(Section):
    kind: str

    predicts: ClassVar[Literal["values", "classes", "paths"]] = "values"
    takes_table: ClassVar[bool] = False  # whether `data.file` may replace its law
    has_population: ClassVar[bool] = True  # whether its law can have a quadrature
    has_own_model: ClassVar[bool] = False  # whether its `factory` makes it, and only that tells its shape
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # of other sections, for its built-in law
    code_keys: ClassVar[tuple[str, ...]] = ()  # those that may name a function of the user's

    @field_validator("arguments", check_fields=False)
    @classmethod
    def _convert_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: convert_to_json(value, name) for name, value in arguments.items()}

    @property
    def code(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in self.code_keys if is_code(getattr(self, key))}

    @property
    def about(self) -> str:
        """One sentence for a reader of the report."""
        return " ".join((type(self).__doc__ or self.kind).split())

    def shape(self, spec: "Spec", table: Shape | None) -> Shape:
        """Its dimensions. `table` has those of `data.file`, if there is one."""
        raise NotImplementedError


def keys_of(kind: str) -> type[ProblemKeys]:
    return problems.part(kind, "keys").Keys


def _of_its_kind(given: Any) -> Any:
    given = as_keys(given)
    if isinstance(given, ProblemKeys):
        return given
    if not isinstance(given, Mapping):
        raise ValueError(
            "should be keys such as {kind: regression}, or an mfnode.Problem, as from Problem.from_module"
        )
    given = {"kind": DEFAULT_KIND, **given}
    if given["kind"] not in (kinds := problems.kinds()):
        raise wrong("kind", f"{given['kind']!r} is not a problem. {suggest(given['kind'], kinds)}")
    return keys_of(given["kind"]).model_validate(given)


AnyProblem = Annotated[SerializeAsAny[ProblemKeys], BeforeValidator(_of_its_kind)]
