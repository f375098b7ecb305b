"""Join the replicates that several jobs trained into their run files, and list a study's runs."""

from dataclasses import replace

from mfnode.pipeline.ledger import Ledger
from mfnode.pipeline.stages import write_manifest
from mfnode.pipeline.tasks import Gather
from mfnode.store.atomic import only_writer


def run(task: Gather, ledger: Ledger) -> None:
    for each in task.runs:
        assembly = ledger.assembly(each)
        if not assembly.is_current:
            with only_writer(each.path):
                ledger.require(each.data)
                replicates = range(each.spec.replicates)
                parts = assembly.finished(replicates)
                if ledger.is_forced(each.path):  # the parts that were not forced keep their stored replicates
                    parts = replace(assembly, attributes_of=ledger.identity).finished(replicates) + parts
                assembly.publish(each.data.path, parts)
                ledger.enter(each.result)
        assembly.unfinished.discard()
    write_manifest(task)
