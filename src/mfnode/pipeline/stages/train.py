"""Train some short runs whole, or some of the replicates of a long one."""

from mfnode.errors import within
from mfnode.pipeline.ledger import Ledger
from mfnode.pipeline.stages import write_manifest
from mfnode.pipeline.tasks import Share, Train
from mfnode.store.atomic import only_writer
from mfnode.training.build import build
from mfnode.training.fingerprinting import make_guard
from mfnode.training.recording import Watch
from mfnode.training.runs import train_replicates


def run(task: Train, ledger: Ledger) -> None:
    for share in task.shares:
        with within(str(share.run.path)):
            _train(share, ledger)
    write_manifest(
        task, [ledger.assembly(share.run).unfinished.folder for share in task.shares if not share.is_whole]
    )


def _train(share: Share, ledger: Ledger) -> None:
    run, assembly = share.run, ledger.assembly(share.run)
    if assembly.is_current:
        return
    ledger.require(run.data)
    run.sources.require_unchanged()
    for part in assembly.unfinished.slices():
        if (
            part.replicates.start < share.stop
            and share.first < part.replicates.stop
            and ledger.is_forced(part.resume_file)
        ):
            part.discard()
    built = build(run.spec, run.shape)
    functions = ledger.load_fingerprint(run.user_code.functions) if run.user_code else None
    watch = Watch(make_guard(built, run.sources, functions))
    if not share.is_whole:
        train_replicates(built, assembly, run.data.path, share.replicates, watch)
        return
    with only_writer(run.path):
        train_replicates(built, assembly, run.data.path, share.replicates, watch)
        ledger.enter(run.result)
