import os
import re
import sys

from mfnode.pipeline import launch, module_locks, warm
from mfnode.pipeline.plan import TABLES
from mfnode.pipeline.rules import Rules
from mfnode.pipeline.tasks import BY_STAGE

# The script's path stays out of the command, or Snakemake would rerun every job after a move of the package.
os.environ["MFNODE_LAUNCH"] = launch.__file__
# With `exec`, the job's parent is Snakemake, and the job ends if that is killed.
JOB = 'exec {sys.executable:q} -P "$MFNODE_LAUNCH" {params.task:q} {log:q}'
# A job that was given a GPU is told so, and then never trains on the CPU instead. A brief one that
# was given none takes none.
GPU_JOB = "MFNODE_GPU_JOB={resources.gpu} MFNODE_BRIEF_JOB={params.brief} " + JOB

# POT imports every array library that is installed, which takes seconds and starts threads in the fork server.
for library in ("JAX", "CUPY", "TENSORFLOW"):
    os.environ.setdefault(f"POT_BACKEND_DISABLE_{library}", "1")

# Version 0.6.1 of the SLURM job-step plugin removes SLURM_CONF and SLURM_MEM_PER_NODE before it calls `srun`, which
# then cannot reach the controller, or takes the site's DefMemPerCPU and hangs or is killed. The plugin calls no
# `srun` for a job that has an `mpi` resource, and a value of 0 leaves the submission an ordinary one.
NO_JOB_STEP = {"mpi": 0}
# A job that submits Dask workers needs SLURM_CONF too.
if "SLURM_CONF" in os.environ:
    os.environ["MFNODE_SLURM_CONF"] = os.environ["SLURM_CONF"]
elif "MFNODE_SLURM_CONF" in os.environ:
    os.environ["SLURM_CONF"] = os.environ["MFNODE_SLURM_CONF"]

# A module may rename the rules.
RULE_NAMES = {stage: workflow.modifier.modify_rulename(stage) for stage in BY_STAGE}


def get_resource_overrides(stage):
    """Return the resources that `--set-resources` or a profile gives to the rule of `stage`, as text."""
    resources = workflow.resource_settings.overwrite_resources.get(RULE_NAMES[stage], {})
    return {name: str(getattr(value, "raw", value)) for name, value in resources.items()}


def find_forced_outputs():
    """Return the outputs of the jobs that `--forceall`, `--forcerun` or `--force` selects."""
    names = {rule.name for rule in workflow.dag.forcerules}
    stages = [stage for stage, name in RULE_NAMES.items() if name in names]
    return jobs.find_outputs(stages, workflow.dag.forcefiles)


def check_local_memory():
    """Reject jobs that exceed this machine's memory. A dry run hides the executor, so it only warns."""
    try:
        jobs.require_local_memory()
    except UserError as error:
        if not workflow.dryrun:
            raise
        logger.warning(f"mfnode: these jobs need a cluster executor, or a machine with more memory:\n{error}")


def prepare_execution():
    """Do what depends on the executor or on the forced jobs, which are unknown while this file is parsed.

    `onstart` cannot, because it runs neither in a module nor in a dry run.
    """
    if workflow.executor_plugin is None or workflow.touch:
        return
    try:
        if workflow.local_exec:
            check_local_memory()
        plan.force(find_forced_outputs())
    except UserError as error:
        logger.error(f"Error: {error}")
        sys.exit(1)  # Snakemake adds a traceback to any exception from an input function


with without_traceback():
    # `--resources gpu=N` offers GPUs, and training with `device: auto` then asks for one.
    if workflow.is_main_process:  # a cluster job parses this file again, without that option
        offered = dict(workflow.resource_settings.resources.items()).get("gpu")
        os.environ["MFNODE_GPUS_OFFERED"] = str(offered.value if offered else 0)
    jobs = Rules(
        plan,
        gpus_offered=os.environ.get("MFNODE_GPUS_OFFERED", "0") != "0",
        overrides={stage: get_resource_overrides(stage) for stage in BY_STAGE},
    )
    if workflow.is_main_process:
        if not workflow.modifier.is_main_snakefile():  # profiles/default does not apply to a module
            module_locks.recover_from_killed_workflow()
        jobs.before_dag = prepare_execution
        jobs.compare_with_files()
        logger.info(f"mfnode: {plan}")


onstart:
    if workflow.local_exec:
        with without_traceback():
            warm.start()


onsuccess:
    if said := jobs.summary():
        logger.info(said)


wildcard_constraints:
    study="|".join(map(re.escape, plan.studies)),
    part=r"\d+",
    level=r"[^/]+",
