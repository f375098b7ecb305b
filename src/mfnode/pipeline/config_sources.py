"""Assemble the workflow's config from its files and `--config` values.

Snakemake reads files as YAML 1.1 and nested `--config` values as text, so its own `config` is not used for
anything that can be read again from its source.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Self

from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.provenance import PROJECT, digest
from mfnode.spec.merging import DEFAULT_KIND, merge
from mfnode.spec.run import list_search_directories
from mfnode.spec.section import is_code
from mfnode.spec.yaml_io import parse_assignments, read_yaml
from mfnode.store.atomic import publishing

SHIPPED_CONFIG = PROJECT / "config/config.yaml"
# A project's config is the file of the first group that has one.
_CONFIG_NAMES = (("config.yaml", "config.yml"), ("config/config.yaml", "config/config.yml"), ("config.json",))
_PATH_KEYS = {"file", "files", "from", "factory", "activation", "scheme", "schemes", "style", "kind"}
_SNAPSHOT_PREFIX = "mfnode_snapshot="
_SNAPSHOT_DIRECTORY = Path(".snakemake/mfnode/configs")


@dataclass(frozen=True)
class ResolvedConfig:
    values: dict[str, Any]
    directories: list[Path]  # where a relative path in `values` is sought, before the working directory
    files: Sequence[Path] = ()  # those that `values` were read from

    def save_snapshot(self) -> str:
        """Store this config for cluster jobs, and return the `--config` argument that refers to it."""
        content = json.dumps([self.values, list(map(str, self.directories))])
        name = f"{digest(content)}.json"
        if not (path := _SNAPSHOT_DIRECTORY / name).exists():
            with publishing(path) as temporary_path:
                temporary_path.write_text(content)
        return f"{_SNAPSHOT_PREFIX}{name}"

    @classmethod
    def load_snapshot(cls, argument: str) -> Self:
        """Return the config for which `save_snapshot` returned `argument`."""
        path = _SNAPSHOT_DIRECTORY / argument.removeprefix(_SNAPSHOT_PREFIX)
        try:
            values, directories = json.loads(path.read_text())
        except (OSError, ValueError):
            raise UserError(f"cannot read this job's config, {path}. Start the workflow again.") from None
        return cls(values, list(map(Path, directories)))


def find_project_config(directories: Sequence[Path]) -> Path | None:
    """Return the config file of the first of `directories` that has one."""
    for directory in directories:
        for names in _CONFIG_NAMES:
            # A broken link counts, so that it gives an error and not the shipped config.
            paths = [directory / name for name in names if (directory / name).exists(follow_symlinks=False)]
            if len(paths) > 1:
                raise UserError(f"both {paths[0]} and {paths[1]} exist. Remove one, or give --configfile.")
            if paths:
                return paths[0]
    return None


def merge_configs(config: Mapping[str, Any], changes: Mapping[str, Any], key: str = "") -> dict[str, Any]:
    """Return `config` with `changes`. Both lie at `key` of a whole config. Specs are combined by `merge`."""
    merged = dict(config)
    for name, change in changes.items():
        previous = merged.get(name)
        if isinstance(previous, Mapping) and isinstance(change, Mapping):
            if key == "regimes" or name == "base":
                change = merge(merge({}, previous), change, None if key == "regimes" else DEFAULT_KIND)
            else:
                change = merge_configs(previous, change, name)
        merged[name] = change
    return merged


def _anchor_paths(value: Any, directories: Sequence[Path], key: str = "") -> Any:
    """Return `value`, which lies at `key`, with an absolute path for each file that is in `directories`."""
    parts = key.split(".")
    if "arguments" in parts:
        return value
    if isinstance(value, Mapping):
        return {name: _anchor_paths(item, directories, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchor_paths(item, directories, key) for item in value]
    if not (value and isinstance(value, str) and parts[-1] in _PATH_KEYS):
        return value
    file = value.rpartition(":")[0] if is_code(value) else value
    if file == value and parts[-1] not in ("file", "files", "from", "style"):
        return value  # the name of something built in
    paths = (resolve_path(file, directory) for directory in directories)
    return next((f"{path}{value.removeprefix(file)}" for path in paths if path.is_file()), value)


def _combine_sources(
    files: Sequence[Path], overrides: dict[str, Any], launch_directory: Path
) -> ResolvedConfig:
    sources = [(read_yaml(file), list_search_directories(file)) for file in files]
    sources += [(overrides, [launch_directory])] if overrides else []
    # The first source is searched first. The others' paths are made absolute, so that no file shadows another.
    layers = [_anchor_paths(*source) if index else source[0] for index, source in enumerate(sources)]
    directories = [directory for _, source_directories in sources for directory in source_directories]
    return ResolvedConfig(reduce(merge_configs, layers, {}), directories, files)


def _add_default_file(files: Sequence[Path], overrides: Mapping[str, Any], directory: Path) -> Sequence[Path]:
    if files:
        return files
    if project_config := find_project_config([Path.cwd(), directory]):
        return [project_config]
    return [] if "studies" in overrides else [SHIPPED_CONFIG]


def resolve_config(
    files: Sequence[Path], assignments: Sequence[str], launch_directory: Path
) -> ResolvedConfig:
    """Return the config of a workflow that was started from the command line.

    Args:
        files: those of `--configfile`. Default: the project's config, or else the shipped reproduction.
        assignments: the `KEY=VALUE` arguments of `--config`.
        launch_directory: where the command was given. With `--directory` that is not the working directory.
    """
    if assignments and assignments[0].startswith(_SNAPSHOT_PREFIX):
        return ResolvedConfig.load_snapshot(assignments[0])
    overrides = parse_assignments(assignments, "--config")
    return _combine_sources(
        _add_default_file(files, overrides, launch_directory), overrides, launch_directory
    )


def _pair_sections(untyped: Any, typed: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(untyped, Mapping) and isinstance(typed, Mapping):
        yield untyped, typed
        for key in (key for key in untyped if key in typed):
            yield from _pair_sections(untyped[key], typed[key])
    elif isinstance(untyped, list):
        yield untyped, typed


def resolve_module_config(
    config: Mapping[str, Any], untyped: Mapping[str, Any], files: Sequence[Path], assignments: Sequence[str]
) -> ResolvedConfig:
    """Return the config of a workflow that is part of another, as a module or by `include`.

    Args:
        config: what the enclosing workflow passes. Any part that it copied from `untyped` is read again.
        untyped: what Snakemake read from `files` and `assignments`.
        files: the enclosing workflow's config files, in rising precedence.
        assignments: the `KEY=VALUE` arguments of `--config`.
    """
    typed = _combine_sources(files, parse_assignments(assignments, "--config"), Path.cwd())
    sections = list(_pair_sections(untyped, typed.values))

    def restore_types(value: Any) -> Any:
        for untyped_section, typed_section in sections:
            if value and value == untyped_section:
                return typed_section
        return (
            {key: restore_types(item) for key, item in value.items()} if isinstance(value, Mapping) else value
        )

    values = restore_types(config)
    if files or "studies" in values:
        return ResolvedConfig(values, typed.directories, files)
    return _combine_sources(_add_default_file([], values, Path.cwd()), values, Path.cwd())
