"""A whole run: the problem, its data, the prior, the network, the training and where it is computed."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mfnode import problems
from mfnode.dynamics.schemes import Scheme
from mfnode.errors import UserError, within
from mfnode.objects import fingerprint
from mfnode.paths import resolve_path
from mfnode.provenance import PROJECT
from mfnode.spec.compute import ComputeKeys
from mfnode.spec.data import DataKeys
from mfnode.spec.held import TextOrData, TextOrObject, held, is_held
from mfnode.spec.limits import is_key_mapping
from mfnode.spec.merging import dotted, merge
from mfnode.spec.problem import AnyProblem, keys_of
from mfnode.spec.section import Magnitude, Section, is_code, wrong
from mfnode.spec.shape import PerParameter
from mfnode.spec.training import TrainingKeys
from mfnode.spec.unused import warn_unused_keys
from mfnode.spec.yaml_io import read_yaml


def _with_dotted_groups(value: Any) -> Any:
    """A module's parameters have names such as fc1.weight, which `merge` takes for nested keys."""
    if not isinstance(value, Mapping):
        return value
    flat: dict[str, Any] = {}
    for name, each in value.items():
        below = _with_dotted_groups(each)
        flat |= (
            {f"{name}.{rest}": x for rest, x in below.items()}
            if isinstance(below, dict)
            else {str(name): each}
        )
    return flat


_Dotted = BeforeValidator(_with_dotted_groups)
ByGroup = Annotated[PerParameter, _Dotted]


class PriorKeys(Section):
    """U = kappa |a - mean|^2 / 2. Each is a number, a list with one for each parameter, or a mapping by group."""

    kappa: Annotated[Magnitude | tuple[Magnitude, ...] | dict[str, Magnitude], _Dotted] = 4.0
    """Precision."""
    mean: ByGroup = 0.0
    """Centre."""
    factory: TextOrObject | None = None
    """In place of the Gaussian: `file.py:name` of a function that returns an `mfnode.Prior`, or that object."""

    @property
    def kappas(self) -> list[float]:
        kappa = self.kappa
        return (
            [kappa]
            if isinstance(kappa, float)
            else list(kappa.values() if isinstance(kappa, dict) else kappa)
        )


class InitKeys(Section):
    """Particles start as draws from the prior, or where `from` says."""

    shift: ByGroup = 0.0
    """Added to the draws."""
    scale: ByGroup = 1.0
    """Multiplies the draws' distance from `prior.mean`."""
    layers: Literal["shared", "independent"] = "shared"
    """Whether a particle starts at one draw in every layer, as in the paper, or at a draw for each."""
    source: TextOrData | None = Field(None, alias="from")
    """A run to carry on for a further `training.time`, or an array (`.npy`) that broadcasts to `theta` at one s."""

    @property
    def is_prior(self) -> bool:
        """Whether this is the paper's start."""
        return (self.shift, self.scale, self.layers, self.source) == (0, 1, "shared", None)


class NetworkKeys(Section):
    """The discretisation of (5)."""

    horizon: Magnitude = 1.0
    """T."""
    layers: int = Field(8, ge=1, le=4096)
    """n."""
    particles: int = Field(64, ge=1, le=2**24)
    """N2."""
    blocks: int = Field(1, ge=1, le=2**20)
    """Separate systems of N2 particles each, which share a replicate's data."""
    integrator: Literal["euler", "heun", "rk4"] = "euler"
    """The control is constant within a layer."""

    @property
    def evaluations(self) -> int:
        """Of the field, in one sweep."""
        return self.layers * {"euler": 1, "heun": 2, "rk4": 4}[self.integrator]


class Spec(Section):
    """One run."""

    seed: int = Field(0, ge=0, lt=2**63)
    """Every random draw is a function of this."""
    replicates: int = Field(4, ge=1, le=10**5)
    """Independent data, starting points and noise."""
    problem: AnyProblem = Field(default={}, validate_default=True)  # type: ignore[assignment]
    data: DataKeys = DataKeys()
    prior: PriorKeys = PriorKeys()
    init: InitKeys = InitKeys()
    network: NetworkKeys = NetworkKeys()
    training: TrainingKeys = TrainingKeys()
    compute: ComputeKeys = ComputeKeys()

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_the_law(cls, given: Any) -> Any:
        match given:
            case {"data": {"file": str()}}:
                return given
            case {"problem": {"kind": str(kind)}} if kind in problems.kinds():
                defaults = keys_of(kind).defaults
                sections = (name for name in defaults if isinstance(given.get(name, {}), Mapping))
                return {**given, **{name: {**defaults[name], **given.get(name, {})} for name in sections}}
        return given

    @model_validator(mode="after")
    def _stable(self) -> Self:
        if self.prior.factory is not None and not (
            is_code(self.prior.factory) or is_held(self.prior.factory)
        ):
            raise wrong("prior.factory", "must name a file and a function in it, as in my_prior.py:build.")
        if self.init.source and (self.init.shift, self.init.scale, self.init.layers) != (0, 1, "shared"):
            raise wrong("init.from", "is taken unchanged. Remove init.shift, init.scale and init.layers.")
        if not self.training.has_own_scheme and (refusal := self.instability(self.training.stepper)):
            raise wrong("training.step", refusal)
        return self

    def instability(self, scheme: Scheme) -> str | None:
        """Why the step is too long for the Gaussian prior's pull alone, if it is."""
        training = self.training
        pull = max(training.sigma, training.sigma_start or 0) ** 2 * max(self.prior.kappas, default=0) / 2
        if not pull or self.prior.factory or training.step < (limit := scheme.stable_step(pull)):
            return None
        noise = "sigma_start" if (training.sigma_start or 0) > training.sigma else "sigma"
        return (
            f"{training.step:g} is unstable on the prior alone, which needs it under {limit:.4g}. "
            f"Lower it, or training.{noise} or prior.kappa."
        )

    @model_validator(mode="after")
    def _data_suit_the_problem(self) -> Self:
        self.data.require_fit(self.problem)
        return self

    def changed(self, changes: Mapping[str, Any]) -> "Spec":
        """A copy with other values, given by dotted or nested keys."""
        return Spec.parse(merge(self.plain(), changes))

    def resolved(self) -> dict[str, Any]:
        """The spec with the defaults that depend on other keys filled in."""
        filled = {"data.samples": self.data.train_size, "data.holdout": self.data.holdout_size}
        return merge(
            self.plain(),
            {
                **filled,
                "training.noise_step": self.training.tick,
                "training.anneal_time": self.training.cooling_time,
            },
        )

    def map_files(self, change: Callable[[str, str], str]) -> dict[str, Any]:
        """Return the keys that name files, with `change(key, file)` in place of each file."""
        changes: dict[str, Any] = {}
        for key, text in {"data.file": self.data.file, "init.from": self.init.source}.items():
            if text and not is_held(text):
                changes[key] = change(key, text)
        if files := getattr(self.problem, "files", ()):
            changes["problem.files"] = [change("problem.files", file) for file in files]
        for key, code in self.code.items():
            file, _, name = code.rpartition(":")
            changes[key] = f"{change(key, file)}:{name}"
        return changes

    @property
    def _own(self) -> dict[str, str | None]:
        problem = {f"problem.{key}": getattr(self.problem, key) for key in self.problem.code_keys}
        return problem | {"prior.factory": self.prior.factory, "training.scheme": self.training.scheme}

    @property
    def code(self) -> dict[str, str]:
        """The keys that name the user's files of code."""
        return {key: text for key, text in self._own.items() if text and is_code(text)}

    @property
    def objects(self) -> dict[str, str]:
        """The keys that were given Python objects."""
        keys = self._own | {"init.from": self.init.source}
        return {key: text for key, text in keys.items() if text and is_held(text)}

    def located(self, folders: Sequence[Path] = ()) -> "Spec":
        """With absolute paths."""
        found = self.map_files(lambda key, file: find_file(key, file, folders))
        return self.changed(found) if found else self

    @property
    def files(self) -> list[str]:
        """Every file that a key names."""
        named: list[str] = []
        self.map_files(lambda _, file: named.append(file) or file)  # type: ignore[func-returns-value]
        return named

    def portable(self) -> dict[str, Any]:
        """The values that a result depends on. A file counts by its place in `files`, wherever it lies."""
        files = self.files
        numbered = self.map_files(lambda _, file: f"{files.index(file)}{''.join(Path(file).suffixes)}")
        objects = {key: fingerprint(held(token, key)) for key, token in self.objects.items()}
        return merge(self.resolved(), {**numbered, **objects, "compute.save_every": None})


def find_file(key: str, file: str, folders: Sequence[Path]) -> str:
    """Return the absolute path of `file`, the value of `key`. It is sought in `folders`, then in the working one."""
    with within(key):
        candidates = [resolve_path(file, directory) for directory in (*folders, None)]
    for path in candidates:
        if os.path.isfile(path):  # noqa: PTH113  Path.is_file raises for a name that is too long
            return str(path)
    raise UserError(f"{key}: there is no file {candidates[0]}. {suggest_shipped_file(file)}")


def suggest_shipped_file(file: str | Path) -> str:
    """Return the remedy for a missing `file`, with the path of any shipped file of that name."""
    shipped = PROJECT / Path(file).parent.name / Path(file).name
    if shipped.parent.name in ("data", "examples") and os.path.isfile(shipped):  # noqa: PTH113
        return f"Check the path. For the file that is shipped with mfnode, give {shipped}."
    return "Check the path."


def list_search_directories(file: str | Path) -> list[Path]:
    """Return where a relative path in the spec or config `file` is sought: beside it, then beside a link's target."""
    directories = [resolve_path(Path(file).parent), resolve_path(file).parent]
    if directories[-1] == resolve_path(PROJECT / "config"):  # the shipped configs name the shipped tables
        directories.append(PROJECT)
    return list(dict.fromkeys(directories))


AnySpec = Spec | Mapping[str, Any] | str | Path


def load_spec(source: AnySpec) -> Spec:
    """A checked spec, from a YAML file or a mapping, with its files found."""
    if isinstance(source, Spec):
        return source.located()
    if is_key_mapping(source):
        values, directories = merge({}, source), []
    elif isinstance(source, str | Path):
        values, directories = merge({}, read_yaml(source)), list_search_directories(source)
    else:
        hint = ' For a Problem, give {"problem": problem}.' if hasattr(source, "phi") else ""
        raise UserError(f"a spec is a mapping or a YAML file, not a {type(source).__name__}.{hint}")
    spec = Spec.parse(values).located(directories)
    warn_unused_keys(spec, dict(dotted(values)))
    return spec
