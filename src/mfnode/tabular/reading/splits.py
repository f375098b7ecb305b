"""Which rows, or which series, a replicate trains on and which it holds out."""

import numpy as np

from mfnode.errors import UserError
from mfnode.spec.run import Spec


def held_out(count: int, spec: Spec) -> int:
    size = spec.data.holdout_size
    if spec.data.folds:
        return count // spec.data.folds
    return size if isinstance(size, int) else max(size != 0, round(count * float(size)))


def split(count: int, spec: Spec, replicate: int, least: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """A random split of `count` things. Fewer `data.samples` give a prefix of the training side."""
    round_, fold = divmod(replicate, spec.data.folds or 1)
    held = held_out(count, spec)
    order = np.roll(np.random.default_rng([spec.seed, round_]).permutation(count), -fold * held)
    size = spec.data.train_size if least > 1 else "population"
    wanted = count - held if size == "population" else size
    if wanted < least or wanted + held > count or (spec.data.folds and not held):
        raise UserError(
            f"{spec.data.file} has {count} usable {'rows' if least > 1 else 'series'}, too few to train on "
            f"{max(wanted, least)} and hold out {max(held, 1)}. Add some, or lower data.samples, "
            "data.holdout or data.folds."
        )
    return order[held : held + wanted], order[:held]
