"""Train those replicates of a run that exist nowhere yet."""

from pathlib import Path

from mfnode.dynamics.gpu import Halving
from mfnode.errors import Diverged
from mfnode.store.assembly import Assembly
from mfnode.store.atomic import require_space
from mfnode.store.runs import Replicates
from mfnode.store.slices import Slice, gaps
from mfnode.training.build import Built
from mfnode.training.devices import choose_device
from mfnode.training.recording import Recorder, Watch
from mfnode.training.sample import read_data
from mfnode.training.shapes import replicates_together, stored_bytes
from mfnode.training.trainer import Trainer
from mfnode.userfiles import blaming_their_line


def train_replicates(built: Built, assembly: Assembly, data: Path, wanted: range, watch: Watch) -> None:
    """If `wanted` is the whole run it is published. Otherwise its slices are left for whoever gathers it."""
    spec, is_whole = built.spec, len(wanted) == built.spec.replicates
    parts: list[Replicates] = assembly.finished(wanted)
    missing = gaps(wanted, [part.replicates for part in parts])
    count = sum(map(len, missing))
    # The slices and the finished file exist together for a moment.
    require_space(assembly.output, (count + len(wanted)) * stored_bytes(spec, built.shape))
    watch.on_steps((len(wanted) - count) * (len(spec.training.edges()) - 1))
    halving = Halving("replicates")  # when a GPU runs out of memory

    def next_slice(most: int) -> Slice:
        into = assembly.next_slice(missing[0], most)
        record(built, into, data, watch)
        return into

    while missing:
        on_gpu = choose_device(spec).type == "cuda"
        most = min(len(missing[0]), replicates_together(spec, built.shape, on_gpu))
        parts.append(latest := halving.run(next_slice, most))
        missing = gaps(wanted, [part.replicates for part in parts])
        watch.guard()
        if missing or not is_whole:
            latest.save(finished=True)
            latest.without_theta()
    if is_whole:
        watch.guard()
        assembly.publish(data, parts)


def record(built: Built, into: Slice, data: Path, watch: Watch) -> None:
    training, holdout = (read_data(data, side, into.replicates) for side in ("train", "holdout"))
    try:
        with blaming_their_line():
            trainer = Trainer(built, into.replicates, training)
            Recorder(trainer, holdout and trainer.placed(holdout), into, watch).run()
    except Diverged:
        into.discard()
        raise
