"""Draw the data of a study's runs. A data file is named by its identity, so runs with the same data share one."""

from functools import partial

from mfnode.pipeline.ledger import Ledger
from mfnode.pipeline.stages import write_manifest
from mfnode.pipeline.tasks import Sample, Samples
from mfnode.store.atomic import only_writer
from mfnode.training.build import build
from mfnode.training.fingerprinting import require_matching_batch, require_matching_population
from mfnode.training.sample import sample


def run(task: Sample, ledger: Ledger) -> None:
    for each in task.samples:
        with only_writer(each.result.path):
            if not ledger.holds(each.result):
                _write_data_file(each, ledger)
    write_manifest(task)


def _write_data_file(samples: Samples, ledger: Ledger) -> None:
    samples.sources.require_unchanged()
    built, check_batch = build(samples.spec, samples.shape), None
    if samples.user_code:
        expected = ledger.load_fingerprint(samples.user_code.samples[0])
        require_matching_population(built, expected)
        check_batch = partial(require_matching_batch, built, expected)
    sample(built, samples.result.path, samples.result.key, check_batch, samples.sources.require_unchanged)
    ledger.enter(samples.result)
