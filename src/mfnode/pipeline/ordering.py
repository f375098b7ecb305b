"""A study's needs, checked, and each after those that it reads."""

import pkgutil
from collections.abc import Mapping

from mfnode.errors import UserError
from mfnode.pipeline import references
from mfnode.spec import Spec
from mfnode.spec.section import suggest
from mfnode.spec.shape import Shape
from mfnode.studies.base import Need, Study, constants_of
from mfnode.userfiles import place_of

Ordered = dict[str, tuple[Need, dict[str, str]]]  # each need, with the names of its inputs


def _require_sound(needs: object, place: str) -> None:
    kinds = ["run", *(module.name for module in pkgutil.iter_modules(references.__path__))]
    if not isinstance(needs, Mapping):
        raise UserError(
            f"{place}: needs must return a dictionary of mfnode.Need, not a {type(needs).__name__}."
        )
    for name, need in needs.items():
        if not (isinstance(name, str) and name and isinstance(need, Need) and isinstance(need.spec, Spec)):
            raise UserError(
                f"{place}: needs must map names, as text, to mfnode.Need('run', spec). {name!r} does not."
            )
        if need.kind not in kinds:
            raise UserError(f"{place}: {need.kind!r} is not a kind of need. {suggest(need.kind, kinds)}")
        if need.kind == "run" and need.inputs:
            raise UserError(f"{place}: the run {name!r} has inputs, which only a reference may have.")
        _require_sound(need.inputs, place)


def in_order(study: Study, spec: Spec, shape: Shape) -> Ordered:
    """An input that the study does not name itself is called after its role."""
    _require_sound(own := study.needs(spec, shape), place_of(type(study).needs))
    wanted = {**own, "constants": constants_of(spec)}
    ordered: Ordered = {}

    def add(name: str, need: Need) -> str:
        if name not in ordered:
            inputs = {role: add(name_of(each, role, name), each) for role, each in need.inputs.items()}
            ordered[name] = need, inputs
        return name

    def name_of(need: Need, role: str, reader: str) -> str:
        known = {**wanted, **{name: each for name, (each, _) in ordered.items()}}
        unused = f"{reader}_{role}" if role in known else role
        return next((name for name, other in known.items() if other == need), unused)

    for name, need in wanted.items():
        add(name, need)
    return ordered
