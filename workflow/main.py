"""What `mfnode run` executes: Snakemake's command line, with this workflow and its defaults.

Snakemake's own parser reads the arguments, so that each option means what it means to `snakemake`. This file is
outside the package because the library never imports Snakemake.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from mfnode.errors import UserError
from mfnode.interrupts import run_interruptibly
from mfnode.paths import resolve_path
from mfnode.process_exit import exit_process
from mfnode.provenance import PROJECT


def locate_input(name: str) -> str:
    """Return the path of the config or profile `name`, which may be a shipped one, named as in a checkout."""
    path, parts = resolve_path(name), Path(name).parts
    is_shipped = parts[:1] in (("config",), ("profiles",), ("examples",)) and (PROJECT / name).exists()
    if path.exists() or not is_shipped:
        return os.path.expanduser(name)  # noqa: PTH111  links are kept, since files are sought beside a link too
    if os.path.lexists(parts[0]):
        raise UserError(
            f"there is no {path}. For the one that is shipped with mfnode, give {PROJECT / name}."
        )
    print(f"There is no {name} here. Using the shipped {PROJECT / name}.", file=sys.stderr)
    return str(PROJECT / name)


def list_profiles(options: argparse.Namespace) -> list[str]:
    """Return the user's profiles in rising precedence, as Snakemake orders them."""
    profiles = [locate_input(name) for name in options.profile or () if name != "none"]
    name = options.workflow_profile
    if name is None and Path("profiles/default").exists():
        if resolve_path("profiles") != resolve_path(PROJECT / "profiles"):
            profiles.append("profiles/default")
    elif name not in (None, "none"):
        is_short_name = not Path(name).exists() and any(
            (base / "profiles" / name).exists() for base in (Path(), PROJECT)
        )
        profiles.append(locate_input(f"profiles/{name}" if is_short_name else name))
    return profiles


def reject_repeated_options(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    """Of two `--config` options, or any others that take a list, argparse would drop the first."""
    actions = [parser._option_string_actions.get(argument.partition("=")[0]) for argument in arguments]
    for action in actions:
        if (
            isinstance(action, argparse._StoreAction)
            and action.nargs in ("*", "+")
            and actions.count(action) > 1
        ):
            raise UserError(
                f"{action.option_strings[0]} is given twice. Give it once, followed by all its values."
            )


def check_config(options: argparse.Namespace) -> None:
    """Snakemake reads the config before the Snakefile can, with no limits, and fails with a traceback."""
    from snakemake.common.configfile import load_configfile

    from mfnode.spec.yaml_io import parse_assignments, read_yaml

    for key in parse_assignments(options.config or (), "--config"):
        if not key.isidentifier():
            raise UserError(
                f"--config {key}: give a top-level key, as in --config 'base={{training.sigma: 1}}'."
            )
    for file in options.configfile or ():
        if not file.exists() and file.parts[:1] == ("results",):
            raise UserError(f"--configfile {file}: there is no such file. Put -- before a target.")
        if not read_yaml(file):
            raise UserError(f"{file} is empty. Give it `base` or `studies`.")
        try:
            load_configfile(file)
        except Exception as error:
            raise UserError(
                f"Snakemake cannot read {file}: {error}\nSave it as UTF-8, and put dates and symbols in quotes."
            ) from None


def read_profile_config(profiles: list[str], assignments: list[str]) -> list[str]:
    """Return the `--config` arguments in `profiles`. Snakemake's `assignments` have 1e-3 as text and null as None."""
    from snakemake.cli import get_profile_dir

    from mfnode.spec.yaml_io import dump_yaml, read_yaml

    for profile in reversed(profiles):
        content = read_yaml(get_profile_dir(profile)[1])
        if "config" in content:
            if "__use_yte__" in content or not isinstance(content["config"], dict):
                break
            return [f"{key}={dump_yaml(value, inline=True)}" for key, value in content["config"].items()]
    return assignments


def parse_arguments(arguments: list[str]) -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    from snakemake.cli import get_argument_parser

    separator = arguments.index("--") if "--" in arguments else len(arguments)
    arguments, targets = arguments[:separator], arguments[separator + 1 :]
    parser = get_argument_parser()
    reject_repeated_options(parser, arguments)
    explicit_options = parser.parse_args(arguments)
    if profiles := list_profiles(explicit_options):
        print(f"Using profile {' and '.join(profiles)}.", file=sys.stderr)
    parser = get_argument_parser(profiles=[str(PROJECT / "profiles/default"), *profiles])
    options = parser.parse_args(arguments)
    options.targets = [*options.targets, *targets]
    if options.config and not explicit_options.config:
        options.config = read_profile_config(profiles, options.config)
    if not options.snakefile and Path("Snakefile").exists() and Path.cwd() != resolve_path(PROJECT):
        print("The Snakefile here is not used. To run it, give --snakefile Snakefile.", file=sys.stderr)
    options.snakefile = resolve_path(options.snakefile or PROJECT / "Snakefile")
    options.directory = options.directory and resolve_path(options.directory)
    options.configfile = [Path(locate_input(str(file))) for file in options.configfile or ()]
    if options.cores is None and options.jobs is None:
        options.cores = parser.parse_args([*arguments, "--cores", "all"]).cores
    check_config(options)
    return parser, options


def ensure_cache_directory(working_directory: Path) -> None:
    """Snakemake needs a cache directory. If the user's cannot be written, use one in `working_directory`."""
    from snakemake.common import get_appdirs

    cache_directory = Path(get_appdirs().user_cache_dir)
    try:
        cache_directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_directory).close()
    except OSError:
        os.environ["XDG_CACHE_HOME"] = str(working_directory / ".snakemake/cache")


def run_workflow(arguments: list[str]) -> bool:
    """Run Snakemake with the command-line `arguments`, and return whether it succeeded."""
    from snakemake.cli import args_to_api
    from snakemake.exceptions import print_exception

    from mfnode.pipeline.manifests import delete_listed_files, read_manifests

    try:
        parser, options = parse_arguments(arguments)
        os.environ["PWD"] = str(Path.cwd())  # config.smk reads it, and only a shell keeps it current
        working_directory = options.directory or Path.cwd()
        ensure_cache_directory(working_directory)
        manifests = read_manifests(working_directory) if options.delete_all_output else {}
        is_success = args_to_api(options, parser)
        if manifests and options.dryrun:
            print(
                "Would also delete the runs, data and references that those .json files list.",
                file=sys.stderr,
            )
        for path in delete_listed_files(manifests):
            print(f"Deleting {path.relative_to(working_directory)}", file=sys.stderr)
        return is_success
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
    except Exception as error:
        print_exception(error)
    return False


if __name__ == "__main__":
    exit_process(run_interruptibly(lambda: 0 if run_workflow(sys.argv[1:]) else 1))
