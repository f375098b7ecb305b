"""One run file, outside the workflow."""

import json
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mfnode.errors import Changed
from mfnode.fingerprints import Fingerprint, match_fingerprint
from mfnode.identity import RunIdentity, Sources, has_user_code
from mfnode.prices.devices import require_device_memory
from mfnode.prices.runs import checked
from mfnode.spec import Spec
from mfnode.store.assembly import Assembly
from mfnode.store.atomic import only_writer, require_leases, require_space, retry_after_lease_loss
from mfnode.store.checks import require_replaceable
from mfnode.store.fingerprints import load_run_fingerprints, save_fingerprint
from mfnode.store.origin import SpecOrigin
from mfnode.torch_state import isolate_torch_state, standard_torch_state
from mfnode.training.build import Built, build
from mfnode.training.devices import capacity, choose_device
from mfnode.training.fingerprinting import (
    fingerprint_functions,
    fingerprint_samples,
    make_guard,
    require_matching_batch,
)
from mfnode.training.recording import Callback, Watch
from mfnode.training.runs import record, train_replicates
from mfnode.training.sample import sample
from mfnode.training.trainer import Trainer
from mfnode.userfiles import collect_source_digests

log = logging.getLogger("mfnode")


@isolate_torch_state
@retry_after_lease_loss
def train(
    spec: Spec,
    output: Path,
    progress: bool = False,
    callback: Callback | None = None,
    origin: SpecOrigin | None = None,
) -> bool:
    """Make `output` the run of `spec`. False if it already was, and there is no callback to show it to."""
    require_replaceable(output, "run", *spec.files)
    with collect_source_digests() as imported:
        built = build(spec)
    price = checked(spec, built.shape)
    sources = Sources.of_spec(spec, imported, "mfnode.training.runs")
    functions = fingerprint_functions(built) if has_user_code(spec) else None
    with only_writer(output):
        if origin is not None:
            origin.require_replaceable(output, spec)
        assembly = _create_assembly(built, output, sources, functions, origin)
        sources.require_unchanged()
        if assembly.is_current and callback is None:
            assembly.unfinished.discard()
            return False
        require_space(output, price.disk)
        require_device_memory(spec, built.shape, capacity(choose_device(spec)))
        data = assembly.unfinished.folder / "data.nc"
        total = spec.replicates * (len(spec.training.edges()) - 1)
        try:
            notes = _write_data_file(built, assembly, data)
            for note in notes if progress else ():
                log.info(note)
            with tqdm(total=total, unit="step", unit_scale=True, delay=1, disable=not progress) as bar:
                watch = Watch(
                    make_guard(built, sources, functions),
                    bar.update,
                    lambda cost: bar.set_postfix(cost=cost, refresh=False),
                    callback,
                )
                if callback is None:
                    train_replicates(built, assembly, data, range(spec.replicates), watch)
                else:
                    _train_watched(built, assembly, data, watch)
        finally:
            require_leases()
            data.unlink(missing_ok=True)
            if not assembly.unfinished.slices():
                assembly.unfinished.discard()
    return True


def _create_assembly(
    built: Built, output: Path, sources: Sources, functions: Fingerprint | None, origin: SpecOrigin | None
) -> Assembly:
    """Derive the run's cache keys, from the fingerprints stored at `output` where they match the user's code."""
    spec, attributes = built.spec, origin.get_attributes(output) if origin else {}
    if functions is None:
        return Assembly(output, spec, sources, RunIdentity.of(spec, sources, ()), attributes=attributes)
    match = match_fingerprint(functions.merge(fingerprint_samples(built)), load_run_fingerprints(output))
    identity = RunIdentity.of(spec, sources, match.ids)
    return Assembly(output, spec, sources, identity, fingerprint=match.fingerprint, attributes=attributes)


def _write_data_file(built: Built, assembly: Assembly, path: Path) -> list[str]:
    """Sample the data, and return the notes on a table's rows."""
    check_batch = None
    if assembly.fingerprint is not None:
        save_fingerprint(assembly.unfinished.folder, assembly.fingerprint)
        check_batch = partial(require_matching_batch, built, assembly.fingerprint)
    return json.loads(sample(built, path, check_batch=check_batch).get("notes", "[]"))


def _call_and_detect_edit(watch: Watch, trainer: Trainer) -> object:
    """Call the callback. The trainer notices a change to the problem's functions, but not one to a scheme."""
    assert watch.callback is not None
    result = watch.callback(trainer)
    try:
        with standard_torch_state():
            watch.guard()
    except Changed:
        trainer.is_edited = True
    return result


def _train_watched(built: Built, assembly: Assembly, data: Path, watch: Watch) -> None:
    """All replicates step together, for the callback to see. A run that it stops or changes has no identity."""
    whole = assembly.unfinished.slice(range(built.spec.replicates))
    if built.spec.training.has_own_scheme:
        watch = replace(watch, callback=partial(_call_and_detect_edit, watch))
    record(built, whole, data, watch)
    changes: dict[str, Any] = {}
    try:
        watch.guard()
    except Changed:  # the callback may have changed a function after the last step
        whole.about["edited"] = True
    if whole.about.get("stopped") or whole.about["edited"]:
        changes |= {"key": "", "replicate_key": ""}
    if whole.about.get("stopped"):
        changes["stopped_at"] = whole.about["s"][-1]
    assembly.publish(data, [whole], **changes)
