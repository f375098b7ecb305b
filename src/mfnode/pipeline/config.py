"""The workflow's config: a base spec, named regimes, and a list of studies."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat

from mfnode.errors import Refusals, UserError
from mfnode.paths import resolve_path
from mfnode.pipeline.loading import loaded
from mfnode.provenance import digest
from mfnode.spec import Spec
from mfnode.spec.merging import merge
from mfnode.spec.run import find_file
from mfnode.spec.section import Section, is_code, suggest
from mfnode.studies import kinds
from mfnode.studies.base import Study
from mfnode.studies.overrides import find_unused_study_keys

log = logging.getLogger("mfnode")


class Config(Section):
    """The top level of a config file."""

    base: dict[str, Any] = Field(default_factory=dict)
    """The run spec that every study inherits."""
    regimes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Named changes to `base`, for studies to share."""
    studies: tuple[dict[str, Any], ...] = Field(
        (
            {"kind": "contraction"},
            {"kind": "chaos_particles"},
            {"kind": "chaos_samples"},
            {"kind": "step_size"},
        ),
        min_length=1,
        max_length=1000,
    )
    """What to measure. Default: `contraction`, `chaos_particles`, `chaos_samples` and `step_size`."""
    style: str | None = Field(None, min_length=1, max_length=4096)
    """A Matplotlib style sheet for the figures."""
    job_minutes: PositiveFloat = 2.0
    """The training that one job is given, in minutes on one core. A longer run's replicates are spread over jobs."""


@dataclass(frozen=True)
class Planned:
    study: Study
    source: str  # of its class: module:name, or file.py:name
    spec: Spec  # as the config gives it
    stem: str  # of its files' names


def style_of(config: Config, folders: Sequence[Path]) -> str | None:
    """The path of the style sheet, or the name of one of Matplotlib's."""
    if config.style is None:
        return None
    for path in (resolve_path(config.style, directory) for directory in (*folders, None)):
        if path.is_file():
            return str(path)
    import matplotlib.style

    if config.style not in matplotlib.style.available:
        raise UserError(
            f"style: {config.style!r} is neither a file nor one of Matplotlib's styles. Check the path."
        )
    return config.style


def file_names(texts: Sequence[str]) -> list[str]:
    """Names that are safe in paths, commands and rules. Those that would clash end in a digest of their text."""
    names = [re.sub(r"^[.-]|[^A-Za-z0-9_.=+-]", "_", text) for text in texts]
    counts = Counter(name.lower() for name in names)
    return [
        name if counts[name.lower()] == 1 else f"{name}-{digest(text)[:8]}"
        for name, text in zip(names, texts, strict=True)
    ]


def _source(kind: str, folders: Sequence[Path], place: str) -> str:
    if is_code(kind):
        file, _, name = kind.rpartition(":")
        return f"{find_file(f'{place}.kind', file, folders)}:{name}"
    if kind not in kinds():
        raise UserError(
            f"{place}.kind: {kind!r} is not a study. {suggest(kind, kinds())} Your own is file.py:name."
        )
    return f"{kinds()[kind].__module__}:{kinds()[kind].__name__}"


def _study(config: Config, index: int, folders: Sequence[Path]) -> tuple[Study, str]:
    given, place = config.studies[index], f"studies.{index}"
    kind = str(given.get("kind"))
    source = _source(kind, folders, place)
    with loaded(source, {"name": kind.rpartition(":")[2], **given}, place) as study:
        pass
    if study.regime is not None and study.regime not in config.regimes:
        raise UserError(
            f"{place}.regime: {study.regime!r} is not under `regimes`. {suggest(study.regime, config.regimes)}"
        )
    return study, source


def _spec(config: Config, study: Study, folders: Sequence[Path]) -> Spec:
    regime: Mapping[str, Any] = config.regimes.get(study.regime or "", {})
    spec = Spec.parse(merge(merge(merge({}, config.base), regime), study.set)).located(folders)
    if spec.replicates < study.least_replicates:
        raise UserError(f"replicates: its intervals need at least {study.least_replicates}. Use 16 or more.")
    for key, reason in find_unused_study_keys(study, spec).items():
        log.warning("in study %r: %s has no effect, because %s. Remove it.", study.name, key, reason)
    return spec


def planned(config: Config, folders: Sequence[Path], refusals: Refusals) -> list[Planned]:
    """Each sound study with its own checked spec. Files are sought in `folders` first."""
    Spec.parse(merge({}, config.base), "base")
    studies: dict[str, tuple[Study, str]] = {}
    for index in range(len(config.studies)):
        with refusals.noted():
            study, source = _study(config, index, folders)
            if studies.setdefault(study.name, (study, source))[0] is not study:
                raise UserError(
                    f"studies.{index}.name: an earlier study is {study.name!r} too. Give it another name."
                )
    found = []
    for (study, source), stem in zip(studies.values(), file_names(list(studies)), strict=True):
        with refusals.noted(f"study {study.name!r}"):
            found.append(Planned(study, source, _spec(config, study, folders), stem))
    return found
