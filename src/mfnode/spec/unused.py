"""Report the keys of a spec that its other keys leave without effect.

They are not errors: a study inherits such keys from `base`, and its run files store them.
"""

import logging
from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

from mfnode.spec.section import Section

if TYPE_CHECKING:
    from mfnode.spec import Spec

log = logging.getLogger("mfnode")


def is_default(section: Section, name: str) -> bool:
    """Return whether `section` has the default value for the key `name`, or has no such key."""
    field = type(section).model_fields.get(name)
    return field is None or getattr(section, name) == field.default


def iterate_inactive_keys(spec: "Spec") -> Iterator[tuple[str, str]]:
    """Yield each key that `spec` does not read, with the reason."""
    training, data = spec.training, spec.data
    if training.scheme != "underdamped" and not training.has_own_scheme:
        yield "training.friction", f"training.scheme is {training.scheme}, not underdamped"
    if training.checkpoint_at is not None:
        yield "training.checkpoint_every", "training.checkpoint_at is given"
    if not training.sigma and not training.anneals:
        yield "training.noise", "training.sigma is 0"
    if not data.file:
        yield "problem.gap_lengths", "there is no data.file"
        return
    for key in ("problem.dim", "problem.nodes"):
        yield key, "data.file defines the data"
    if data.folds:
        yield "data.holdout", "data.folds is given"
    if data.time:
        for key in ("data.features", "data.encoding"):
            yield key, "it is for tables of rows, and data.time makes this a series"
    else:
        yield "data.spacing", "there is no data.time"


def find_unused_keys(spec: "Spec") -> dict[str, str]:
    """Return the dotted keys that have a value other than the default and no effect, each with the reason."""
    unused_keys = {}
    for key, reason in iterate_inactive_keys(spec):
        section, _, name = key.partition(".")
        is_resolved_default = key == "data.holdout" and spec.data.holdout == 0.2  # as a run file stores it
        if not is_default(getattr(spec, section), name) and not is_resolved_default:
            unused_keys[key] = reason
    return unused_keys


def warn_unused_keys(spec: "Spec", given_keys: Container[str]) -> None:
    """Log a warning for each of the dotted `given_keys` that has no effect in `spec`."""
    for key, reason in find_unused_keys(spec).items():
        if key in given_keys:
            log.warning("%s has no effect, because %s. Remove it.", key, reason)
