"""Apply changes, by nested or dotted keys, to the values of a spec."""

from collections.abc import Iterator, Mapping
from typing import Any

from mfnode.spec.limits import check_limits, is_key_mapping

DEFAULT_KIND = "regression"
_ARGUMENTS = ("problem", "arguments")


def as_keys(value: Any) -> Any:
    """In Python an `mfnode.Problem` stands for the keys of a custom problem."""
    return {"kind": "custom", "factory": value} if hasattr(value, "phi") else value


def dotted(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of `nested`."""
    for key, value in nested.items():
        if is_key_mapping(value):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _expand_keys(changes: Mapping[Any, Any], path: tuple[str, ...]) -> dict[str, Any]:
    """Return `changes`, which lie at `path` in a spec, with nested keys in place of dotted ones."""
    expanded: dict[str, Any] = {}
    for dotted_key, value in changes.items():
        parts = str(dotted_key).split(".")
        value_path = (*path, *parts)
        value = as_keys(value) if value_path == ("problem",) else value
        is_argument = value_path[:2] == _ARGUMENTS and len(value_path) > 2  # its keys are the user's data
        if is_key_mapping(value) and not is_argument:
            value = _expand_keys(value, value_path)
        for part in reversed(parts):
            value = {part: value}
        _merge_nested(expanded, value, path, default_kind=None)
    return expanded


def _merge_nested(
    target: dict[str, Any], changes: Mapping[str, Any], path: tuple[str, ...], default_kind: str | None
) -> dict[str, Any]:
    """Update and return `target`. The mappings below it are copied, and never modified."""
    for key, change in changes.items():
        if is_key_mapping(change):
            is_problem = not path and key == "problem"
            previous = as_keys(target.get(key)) if is_problem else target.get(key)
            previous = dict(previous) if is_key_mapping(previous) else {}
            kind = previous.get("kind", default_kind)
            if is_problem and kind is not None and change.get("kind", kind) != kind:
                previous = {}
            change = _merge_nested(previous, change, (*path, key), default_kind)
        target[key] = change
    return target


def merge(
    base: Mapping[str, Any], changes: Mapping[str, Any], default_kind: str | None = DEFAULT_KIND
) -> dict[str, Any]:
    """Return `base` with `changes`. Mappings are merged, except that another `problem.kind` replaces `problem`.

    Args:
        base: values of a spec, by nested keys.
        changes: values by nested or dotted keys.
        default_kind: the kind of a `problem` in `base` that names none. None if `base` is itself a set of changes.
    """
    check_limits(changes)
    return _merge_nested(dict(base), _expand_keys(changes, ()), (), default_kind)
