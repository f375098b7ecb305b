"""Which of a plan's jobs are due, by what the files themselves say, and whether there is room for them."""

from mfnode.errors import Refusals
from mfnode.pipeline.ledger import Ledger
from mfnode.pipeline.plan import Name, Plan
from mfnode.pipeline.tasks import Share, Task, Train
from mfnode.prices.limits import require_memory
from mfnode.store.atomic import require_space


def is_done(task: Task, ledger: Ledger) -> bool:
    if not all(map(ledger.holds, (task.output, *task.results))):
        return False
    return not isinstance(task, Train) or all(_is_trained(share, ledger) for share in task.shares)


def _is_trained(share: Share, ledger: Ledger) -> bool:
    assembly = ledger.assembly(share.run)
    return assembly.is_current or assembly.has(share.replicates)


def due(plan: Plan) -> list[Name]:
    ledger = Ledger(plan.root)
    return [name for name, job in plan.jobs.items() if name in plan.outdated or not is_done(job.task, ledger)]


def require_disk(plan: Plan, names: list[Name]) -> None:
    jobs = [plan.jobs[name] for name in names]
    replaced = {share.run.path for job in jobs if isinstance(job.task, Train) for share in job.task.shares}
    freed = sum(path.stat().st_size for path in replaced if path.exists())
    require_space(plan.results / "runs", sum(job.price.disk for job in jobs) - freed)


def require_local_memory(plan: Plan, names: list[Name]) -> None:
    """For jobs that will run on this machine."""
    largest = {}
    for stage, study, part in sorted(names, key=lambda name: plan.jobs[name].price.memory):
        largest[study] = stage, plan.jobs[stage, study, part].price
    with Refusals() as refusals:
        for study, (stage, price) in largest.items():
            with refusals.noted(f"study {study!r}"):
                require_memory(price, f"its {stage} job")
