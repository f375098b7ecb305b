"""One folder for each `problem.kind`, which is found by its name alone.

keys.py     `Keys`: its keys, what it predicts, and its shape. It imports no torch
model.py    `from_spec`: its field, cost, read-out and data. It needs only torch and NumPy
price.py    `gradient`, if a step does not cost what a ridge network's would
exact.py    `solution`, if it can be solved by hand
"""

import importlib
import pkgutil
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mfnode.spec import Spec


@cache
def kinds() -> tuple[str, ...]:
    return tuple(sorted(module.name for module in pkgutil.iter_modules(__path__) if module.ispkg))


@cache
def has(kind: str, name: str) -> bool:
    return find_spec(f"{__name__}.{kind}.{name}") is not None


def part(kind: str, name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{kind}.{name}")


def solution(spec: "Spec") -> Any:
    """The spec's exact answers, or None. `linear_quadratic.exact.Solution` shows what they offer."""
    kind = spec.problem.kind
    return part(kind, "exact").solution(spec) if has(kind, "exact") else None
