"""The keys that a study accepts and then does not use, because it sets them itself or another key rules them out."""

from collections.abc import Iterator

from mfnode.spec import Spec
from mfnode.spec.merging import dotted, merge
from mfnode.spec.unused import find_unused_keys, is_default, iterate_inactive_keys
from mfnode.studies.base import Study
from mfnode.studies.schemes import Schemes
from mfnode.studies.sweep import Sweep

_STORAGE = ("data.holdout", "training.checkpoint_at", "training.traced")
_SIZE = ("network.particles", "network.blocks")
_START = ("init.shift", "init.scale", "init.layers")
_DYNAMICS = tuple(
    f"training.{name}"
    for name in ("sigma_start", "step_decay", "noise_step", "drift_scale", "minibatch", "checkpoint_every")
)
_WIDTH = (*_SIZE, "network.layers", "init.layers", "training.noise", "data.holdout", "training.traced")
# For each kind of study, the keys of the spec that none of its runs and references takes from the config.
OVERRIDDEN_KEYS: dict[str, tuple[str, ...]] = {
    "chaos_particles": (*_STORAGE, *_SIZE),
    "chaos_samples": (*_STORAGE, "data.samples"),
    "chizat": _WIDTH,
    "conditional": ("data.samples", "network.blocks", "training.checkpoint_at", "training.traced"),
    "contraction": _STORAGE,
    "cost_sampling": (
        *_STORAGE,
        *_SIZE,
        *_START,
        *_DYNAMICS,
        "data.samples",
        "training.time",
        "training.step",
    ),
    "depth": (*_STORAGE, "network.layers"),
    "descent": (*_STORAGE, "network.blocks"),
    "dimension": (*_STORAGE, *_SIZE),
    "explore": ("network.blocks", "training.checkpoint_every", "training.checkpoint_at", "training.traced"),
    "generalisation": (*_STORAGE, "network.blocks"),
    "gibbs": (*_STORAGE, "data.samples", "network.blocks", "training.noise_step"),
    "lipschitz": (*_STORAGE, *_SIZE, *_START, *_DYNAMICS),
    "moments": (*_STORAGE, "init.scale"),
    "picard": (*_STORAGE, "network.blocks"),
    "prediction": ("network.blocks", "training.checkpoint_at"),
    "schemes": (
        *_STORAGE,
        "data.samples",
        "network.blocks",
        *(f"training.{name}" for name in ("step", "noise_step", "checkpoint_every")),
    ),
    "step_size": (*_STORAGE, "training.noise_step"),
    "width": (*_WIDTH, "training.checkpoint_at"),
}
# A study's own keys that have no effect when the key named first is empty, 0 or false.
_DEPENDENT_KEYS = {
    "levels": ("reference", "coupled"),
    "sweeps": ("particles", "reference", "samples", "steps", "data_sets"),
    "constant_runs": ("constant_size",),
}


def _iterate_unused_spec_keys(study: Study, spec: Spec) -> Iterator[tuple[str, str]]:
    varied_keys = []
    if isinstance(study, Sweep):
        varied_keys = [key for key in (study.key, *study.along, *study.grid) if key]
    elif study.kind == "dimension":
        varied_keys = [study.plain()["key"]]
    for key in (*varied_keys, *OVERRIDDEN_KEYS.get(study.kind, ())):
        is_split = key == "data.holdout" and spec.data.file  # it decides which rows are left to train on
        is_required = (
            key.startswith("data.") and not spec.problem.has_population
        )  # if `base` has `population`
        is_law = key == "data.samples" and spec.data.samples == "population"  # which these studies use anyway
        if not (is_split or is_required or is_law):
            yield key, "the study sets it itself"
    if not varied_keys:
        unused_keys = find_unused_keys(spec)
        if isinstance(study, Schemes):
            unused_keys.pop("training.friction", None)
        yield from unused_keys.items()


def _find_unused_axes(sweep: Sweep, spec: Spec) -> dict[str, str]:
    """Return the keys that `sweep` varies and that none of its points reads. Its curves would be flat."""
    reasons = {key: "" for key in (sweep.key, *sweep.along, *sweep.grid) if key}
    for point in sweep.iterate_specs(spec):
        reasons = {key: reason for key, reason in iterate_inactive_keys(point) if key in reasons}
        if not reasons:
            break
    return {f"varying {key}": reason for key, reason in reasons.items()}


def find_unused_study_keys(study: Study, spec: Spec) -> dict[str, str]:
    """Return the keys of `study` and of its `set` that have no effect, each with the reason.

    Args:
        study: an entry of the config's `studies`.
        spec: the config's `base`, with the study's regime and `set`.
    """
    if study.kind not in (*OVERRIDDEN_KEYS, "sweep"):  # a user's study may do anything with its keys
        return {}
    given_keys = dict(dotted(merge({}, study.set)))
    unused_keys = {
        f"set.{key}": reason for key, reason in _iterate_unused_spec_keys(study, spec) if key in given_keys
    }
    if isinstance(study, Sweep):
        unused_keys |= _find_unused_axes(study, spec)
    for switch, names in _DEPENDENT_KEYS.items():
        if not getattr(study, switch, True):
            unused_keys |= {
                name: f"`{switch}` turns that part off" for name in names if not is_default(study, name)
            }
    if study.role != "control":
        unused_keys |= {
            name: "`role` is not control" for name in ("breaks", "because") if getattr(study, name)
        }
    return unused_keys
