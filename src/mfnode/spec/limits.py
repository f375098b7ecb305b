"""Limits on the size and nesting of a spec or config, whether it is YAML or Python values."""

from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

from mfnode.errors import UserError

MAX_FILE_BYTES = 2_000_000
MAX_DEPTH = 32
MAX_MAPPING_KEYS = 5_000
MAX_VALUES = 1_000_000  # an alias counts as all the values that it stands for

# The (key, value) pairs of a container. The key of a list's item is None.
Entries = list[tuple[str | None, Any]]


def is_key_mapping(value: Any) -> TypeGuard[Mapping[Any, Any]]:
    """Return whether `value` maps keys to values. An `xarray.Dataset` is a `Mapping` too, but is one value."""
    return isinstance(value, Mapping) and not hasattr(value, "data_vars")


def _list_entries(value: Any) -> Entries:
    if is_key_mapping(value):
        return [(str(key), item) for key, item in value.items()]
    if isinstance(value, int) and value.bit_length() > 1023:
        raise UserError("a whole number is too large to be a float. Give one below 1e307.")
    return [(None, item) for item in value] if isinstance(value, list | tuple | set | frozenset) else []


def check_limits(root: Any, list_entries: Callable[[Any], Entries] = _list_entries) -> None:
    """Raise a `UserError` if `root` exceeds a limit. The time is linear in its size, with aliases unexpanded.

    Args:
        root: nested mappings and lists, which may share parts or contain themselves.
        list_entries: returns the entries of a container, and none for a scalar.
    """
    sizes: dict[int, tuple[int, int, Any]] = {}  # a reference to the container keeps its id unique

    def measure_value(value: Any, depth: int, path: str) -> tuple[int, int]:
        """Return the number of values in `value`, and the number of levels below it."""
        value_count, height, _ = sizes.get(id(value), (1, 0, None))
        location = f"{path:.60}" if path else "the top level"
        if depth + height > MAX_DEPTH:
            raise UserError(
                f"{location}: is nested more than {MAX_DEPTH} levels deep, or contains itself. Flatten it."
            )
        if id(value) in sizes or not (entries := list_entries(value)):
            return value_count, height
        if entries[0][0] is not None and len(entries) > MAX_MAPPING_KEYS:
            raise UserError(f"{location}: has more than {MAX_MAPPING_KEYS:,} keys. Give fewer.")
        for key, item in entries:
            step = 1 + (key or "").count(".")
            item_path = path if key is None else f"{path}.{key}".removeprefix(".")
            item_count, item_height = measure_value(item, depth + step, item_path)
            value_count, height = value_count + item_count, max(height, item_height + step)
            if value_count > MAX_VALUES:
                raise UserError(
                    f"{location}: has more than {MAX_VALUES:,} values, with each alias expanded. "
                    "Put large arrays in a file of their own."
                )
        sizes[id(value)] = value_count, height, value
        return value_count, height

    measure_value(root, 0, "")
