"""What the user asks of `mfnode init`: a problem or a table, a budget, and the keys that they fix."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.spec import Spec
from mfnode.spec.merging import dotted, merge
from mfnode.spec.run import find_file
from mfnode.spec.section import is_code
from mfnode.spec.unused import warn_unused_keys
from mfnode.tabular.reading.sources import keys_for

MOST_MINUTES = 10**5
# Keys that the studies need for themselves
_OURS = ("init.from", "training.noise_step", "training.checkpoint_at", "training.sigma_start")
_DEFAULTS = {"prior.kappa": 4, "network": {"layers": 4, "particles": 16}}


@dataclass(frozen=True)
class Request:
    folder: Path  # of the config
    base: dict[str, Any]  # the config's, with its files named from the config's folder
    fixed: dict[str, Any]  # the user's own keys, dotted
    spec: Spec  # the base, with its files found and with a step that is only provisional
    minutes: float
    cores: int

    @classmethod
    def checked(
        cls,
        folder: Path,
        problem: str | None,
        table: str | Path | None,
        targets: Sequence[str],
        settings: Mapping[str, Any],
        minutes: float,
        cores: int,
    ) -> Self:
        if not 0 < minutes <= MOST_MINUTES:
            raise UserError(f"--minutes: give a number above 0 and up to {MOST_MINUTES:,}, not {minutes:g}.")
        if cores < 1:
            raise UserError(f"--cores: give 1 or more, not {cores}.")
        folder = resolve_path(folder)
        fixed = dict(dotted(merge({}, settings)))
        for key in fixed.keys() & _OURS:
            raise UserError(f"--set {key}: the studies cannot be sized around this key. Remove it.")
        given = merge(merge(_subject(problem, table, targets, fixed), _DEFAULTS), settings)
        spec = Spec.parse(merge(given, _provisional(fixed))).located([Path.cwd(), folder])
        warn_unused_keys(spec, fixed)
        return cls(folder, _named_from(folder, given, spec), fixed, spec, minutes, cores)

    def fixes(self, key: str) -> bool:
        return any(f"{own}.".startswith(f"{key}.") for own in self.fixed)

    def free(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Those of some dotted changes that the user has left open."""
        return {key: value for key, value in changes.items() if not self.fixes(key)}


def _subject(
    problem: str | None, table: str | Path | None, targets: Sequence[str], fixed: Mapping[str, Any]
) -> dict[str, Any]:
    """The sections `problem` and `data`."""
    if bool(table) != bool(targets):
        raise UserError("--table and --target go together, as in --table rows.csv --target price.")
    if problem is not None and not is_code(problem):
        raise UserError(f"--problem {problem}: name a file and a function in it, as in my_problem.py:build.")
    for option, is_given, keys in (
        ("--table", table, ("data.file", "data.target")),
        ("--problem", problem, ("problem.factory",)),
    ):
        for key in (key for key in keys if is_given and key in fixed):
            raise UserError(f"--set {key}: {option} sets this key too. Remove one of them.")
    if problem and fixed.get("problem.kind", "custom") != "custom":
        raise UserError("--set problem.kind: --problem is of the kind `custom`. Remove one of them.")
    sections: dict[str, Any] = {"problem": {"kind": "regression", "dim": 1}}
    if table:
        data_keys = {
            key.removeprefix("data."): value for key, value in fixed.items() if key.startswith("data.")
        }
        sections = keys_for(find_file("--table", str(table), ()), targets, **data_keys)
    return sections | {"problem": {"kind": "custom", "factory": problem}} if problem else sections


def _provisional(fixed: Mapping[str, Any]) -> dict[str, Any]:
    """A noise and a grid of steps beside which any sound choice of the user's is valid."""
    training = {"training.sigma": 1e-3, "training.step": 1e-9, "training.time": 1e-9}
    match fixed:
        case {"training.step": int() | float() as step} if 0 < step < math.inf:
            training["training.time"] = step
        case {"training.time": int() | float() as time} if 0 < time < math.inf:
            training["training.step"] = time / 10**5
    return {key: value for key, value in training.items() if key not in fixed}


def _named_from(folder: Path, given: Mapping[str, Any], located: Spec) -> dict[str, Any]:
    """Return `given` with paths that stay valid when `folder` moves: relative within it, and absolute outside."""

    def format_path(_key: str, file: str) -> str:
        path = Path(file)
        if not path.is_relative_to(folder):
            return file
        relative_path = str(path.relative_to(folder))
        return f"./{relative_path}" if relative_path.startswith("~") else relative_path

    return merge(given, located.map_files(format_path))
