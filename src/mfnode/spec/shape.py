"""The dimensions of a problem, and the keys that give a value to each of its parameters."""

from collections.abc import Container
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mfnode.errors import UserError

if TYPE_CHECKING:
    from mfnode.spec import Spec

# One number, one for each parameter, or one for each group of them, as in {a1: 0, a2: 1.5, b: 0.5}.
PerParameter = float | tuple[float, ...] | dict[str, float]
_UNCHANGED = {"prior.mean": 0.0, "init.shift": 0.0, "init.scale": 1.0}  # for a group that is left out


def _nearest(group: str, names: Container[str]) -> str:
    """The group's own name, or else that of the innermost module that holds it: fc1 for fc1.weight."""
    while group and group not in names:
        group = group.rpartition(".")[0]
    return group


class NoPopulation(UserError):
    """A study or a spec needs the data law as a population, and the problem has none."""


@dataclass(frozen=True)
class Shape:
    state: int  # d
    targets: int  # numbers in one zeta
    groups: dict[str, int]  # how many parameters each group has
    population: int | None  # nodes of the law's quadrature, or the training rows of a table
    held_rows: int = 0
    pair_operations: int | None = None  # of a user's function for each sample and particle, if it compiles
    is_fixed_sample: bool = False  # whether a sample stands in for a population that was not given

    @property
    def params(self) -> int:
        return sum(self.groups.values())

    def samples(self, spec: "Spec") -> int:
        return self._count(spec.data.train_size)

    def holdout(self, spec: "Spec") -> int:
        if spec.data.file:
            return self.held_rows
        return self._count(spec.data.holdout_size)

    def _count(self, size: float | str) -> int:
        if size == "population":
            return self.population or 0
        return int(size)

    def per_parameter(self, value: PerParameter, key: str) -> list[float]:
        if isinstance(value, dict):
            chosen = {group: _nearest(group, value) for group in self.groups}
            if key in _UNCHANGED and "" in chosen.values():
                value = {**value, "": _UNCHANGED[key]}
            if set(chosen.values()) != value.keys():
                raise UserError(f"{key}: give one value for each of the groups {', '.join(self.groups)}.")
            return [value[chosen[group]] for group, size in self.groups.items() for _ in range(size)]
        if not isinstance(value, tuple):
            return [value] * self.params
        if len(value) != self.params:
            raise UserError(
                f"{key}: has {len(value)} entries. Give one number, or {self.params}: one for each parameter."
            )
        return list(value)

    def require_fit(self, spec: "Spec") -> None:
        """Refuse a spec that does not suit a problem of this shape."""
        for section, key in (("prior", "kappa"), ("prior", "mean"), ("init", "shift"), ("init", "scale")):
            self.per_parameter(getattr(getattr(spec, section), key), f"{section}.{key}")
        for key, size in (("samples", spec.data.train_size), ("holdout", spec.data.holdout_size)):
            if size == "population" and self.population is None:
                raise NoPopulation(
                    f"data.{key}: this problem has no `population`. Give a count, or give it a quadrature."
                )
        if spec.training.traced > self.samples(spec):
            raise UserError(
                f"training.traced: there are only {self.samples(spec)} training samples. Lower it."
            )
