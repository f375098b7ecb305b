# Read the config and build `plan`, which the other files use.
import os
from contextlib import contextmanager
from pathlib import Path

from snakemake.common.configfile import load_configfile
from snakemake.exceptions import WorkflowError
from snakemake.utils import update_config

from mfnode.errors import UserError
from mfnode.pipeline.config_sources import SHIPPED_CONFIG, resolve_config, resolve_module_config
from mfnode.pipeline.inspector_process import InspectorProcess


@contextmanager
def without_traceback():
    try:
        yield
    except UserError as error:
        raise WorkflowError(str(error)) from None


def read_config():
    settings = workflow.config_settings
    assignments = list(settings.config_args)
    if len(workflow.included_stack) > 2:  # another workflow includes the Snakefile that includes this file
        directive_files = workflow.configfiles[len(settings.configfiles) :]
        untyped = {}
        for values in (*map(load_configfile, directive_files), settings.overwrite_config):
            update_config(untyped, values)
        return resolve_module_config(config, untyped, [*directive_files, *settings.configfiles], assignments)
    # With --directory, Snakemake has already left the directory of the command, and keeps no record of it.
    launch_directory = Path(os.environ.get("PWD", "") if workflow.overwrite_workdir else "").absolute()
    resolved = resolve_config(settings.configfiles, assignments, launch_directory)
    if workflow.is_main_process:
        # Snakemake repeats these arguments in a cluster job's command, where the shell would remove quotes.
        settings.config_args = [resolved.save_snapshot()]
    return resolved


with without_traceback():
    resolved_config = read_config()
    if workflow.is_main_process:
        for file in resolved_config.files:
            logger.info(f"Config: {file}{', the shipped reproduction' if file == SHIPPED_CONFIG else ''}")
    root = Path(workflow.modifier.modify_path("results")).parent  # a module may have a prefix
    # A config that names user code needs torch in a subprocess, whose imports overlap those of the planner.
    has_user_code = workflow.is_main_process and ".py:" in repr(resolved_config.values)
    inspector_process = InspectorProcess() if has_user_code else None
    from mfnode.pipeline.plan import Plan

    plan = Plan(
        resolved_config.values,
        resolved_config.directories,
        root,
        reuse_inspections=not workflow.is_main_process,
        inspector_process=inspector_process,
    )
