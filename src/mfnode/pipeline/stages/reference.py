"""Make what a study needs besides runs: optima, flows, certificates and constants."""

import glob
import shutil
import time
from importlib import import_module

from mfnode import identity
from mfnode.errors import within
from mfnode.pipeline.ledger import Ledger
from mfnode.pipeline.references import ON_THE_CPU
from mfnode.pipeline.stages import write_manifest
from mfnode.pipeline.tasks import Refer, Reference, Result
from mfnode.store.atomic import only_writer, publishing
from mfnode.store.datasets import save_result
from mfnode.store.schema import stamp
from mfnode.training.build import build
from mfnode.training.devices import choose_device, name_of
from mfnode.training.fingerprinting import fingerprint_functions, require_match
from mfnode.userfiles import blaming_their_line


def run(task: Refer, ledger: Ledger) -> None:
    for each in task.references:
        with within(str(each.result.path)), only_writer(each.result.path):
            if not ledger.holds(each.result) and not _copied(each.result, ledger):
                _make(each, ledger)
    write_manifest(task)


def _copied(result: Result, ledger: Ledger) -> bool:
    """Take the same reference from another study, if one has it."""
    if ledger.is_forced(result.path):
        return False
    for path in result.path.parents[1].glob(f"*/{glob.escape(result.path.name)}"):
        if ledger.holds(Result(path, result.key)):
            with publishing(result.path) as draft:
                shutil.copyfile(path, draft)
            return ledger.holds(result)
    return False


def _make(reference: Reference, ledger: Ledger) -> None:
    spec, result, inputs = reference.spec, reference.result, reference.inputs
    ledger.require(*inputs.values())
    began = time.monotonic()
    reference.sources.require_unchanged()
    with blaming_their_line():
        maker = import_module(f"mfnode.pipeline.references.{reference.kind}")
        made = maker.make(spec, {name: each.path for name, each in inputs.items()})
    reference.sources.require_unchanged()
    if reference.user_code:
        require_match(
            fingerprint_functions(build(spec)), ledger.load_fingerprint(reference.user_code.functions)
        )
    ledger.require(*inputs.values())
    device = "cpu" if reference.kind in ON_THE_CPU else name_of(choose_device(spec))
    origin = identity.attributes(spec, reference.sources, result.key)
    attributes = {
        **stamp(reference.kind, device=device, seconds=time.monotonic() - began),
        **made.attrs,
        **origin,
    }
    save_result(made.assign_attrs(attributes), result.path)
    ledger.enter(result)
