"""A run on a table or a series, with defaults that need no tuning.

The network starts as a classical fit. Held-out data choose how long to train it, if at all.
"""

import json
import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mfnode.errors import Diverged, UserError
from mfnode.paths import resolve_path
from mfnode.provenance import canonical
from mfnode.spec import Spec, load_spec
from mfnode.spec.data import DataKeys
from mfnode.spec.merging import merge
from mfnode.store.checks import require_replaceable
from mfnode.store.datasets import save_result
from mfnode.tabular.models import validation
from mfnode.tabular.models.defaults import defaults
from mfnode.tabular.reading.columns import Columns
from mfnode.tabular.reading.files import LITERAL_ATTRIBUTE, read_table
from mfnode.tabular.reading.frames import convert_to_frame
from mfnode.tabular.reading.rows import Rows
from mfnode.tabular.reading.sources import declared_categories, problem_for, table_of
from mfnode.tabular.reading.table import Table
from mfnode.tabular.reading.windows import Series
from mfnode.training.api import train
from mfnode.userfiles import blaming_their_line

log = logging.getLogger("mfnode")
_CHECKPOINTS = 16  # in a run of a given time, so that predictions average the last eight
_TRIES = 3  # each with half the last one's step
_STORING = {"checkpoint_every", "checkpoint_at", "step_decay"}  # keys with which the user places checkpoints


def _aligned(y: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    if y.index.equals(index):
        return y
    if not (y.index.is_unique and index.is_unique and index.isin(y.index).all()):
        raise UserError(
            "X and y have different indexes, so their rows cannot be matched. Give them one index, or give "
            "y.to_numpy() to match by position."
        )
    return y.loc[index]


def _with_target(read: Table, table: Any, target: Any) -> tuple[Table, list[str]]:
    """The table and its target columns, from names or from the values y."""
    if isinstance(target, str | int | np.integer):
        return read, [read.find(str(target))]
    is_text = isinstance(target, list | tuple) and all(isinstance(name, str) for name in target)
    if is_text and 0 < len(target) <= read.cells.shape[1] and len(target) != len(read.cells):
        return read, [read.find(name) for name in target]
    if isinstance(table, str | os.PathLike):
        raise UserError(f"target: name a column of {table}. Values y go with an array or a data frame.")
    y = convert_to_frame(target)
    if len(y) != len(read.cells):
        raise UserError(f"X has {len(read.cells)} rows and y has {len(y)}. Give one target for each row.")
    if isinstance(table, pd.DataFrame | pd.Series) and isinstance(target, pd.DataFrame | pd.Series):
        y = _aligned(y, table.index)
    y = y.rename(columns=lambda name: name if isinstance(name, str) else f"y{name or ''}")
    if shared := set(y.columns) & set(read.cells.columns):
        raise UserError(f"X already has a column {min(shared)!r}. Drop it, or give its name as the target.")
    cells = pd.concat([read.cells, read_table(y).cells], axis=1)
    return replace(read, cells=cells), [name.strip() for name in y.columns]


def _basis(
    read: Table, targets: list[str], data: dict[str, Any], ignore: Sequence[str], classify: bool | None
) -> dict[str, Any]:
    """The `problem` and `data` sections that describe the table."""
    ignored, categories = {*map(read.find, ignore)}, [*map(read.find, data.get("categories", ()))]
    if conflicts := ignored & {*targets, *categories}:
        raise UserError(
            f"ignore (--ignore) names {min(conflicts)!r}, which is also a target or a category. Drop one."
        )
    if data.get("time") and (categories or data.get("features")):
        raise UserError(
            "a series has no input columns, so categories and data.features do not apply. Leave them out."
        )
    forced = [*categories, *(name for name in declared_categories(read) if name not in ignored)]
    holdout = {} if data.get("folds") else {"holdout": 0}
    data = {**holdout, **data, "file": read.name, "target": targets, "categories": forced}
    if ignore:
        candidates = [*map(read.find, data.get("features") or ())] or read.cells.columns
        data["features"] = [name for name in candidates if name not in {*targets, *ignored}]
        if not data["features"]:
            raise UserError("--ignore leaves no input column. Ignore fewer.")
    kind = problem_for(Columns(read, DataKeys.parse(data, "data")), targets, classify)
    return {"problem": {"kind": kind}, "data": data}


def _saved(read: Table, ignore: Sequence[str], folder: Path) -> str:
    """A table from memory, as a file for training to read."""
    cells = read.cells.loc[:, ~read.cells.columns.duplicated()].drop(columns=list(map(read.find, ignore)))
    texts = [
        name
        for name, kind in cells.dtypes.items()
        if kind.kind not in "fiubmM" and not isinstance(kind, pd.PeriodDtype)
    ]
    cells = cells.astype(dict.fromkeys(texts, "string"))
    cells.attrs = {LITERAL_ATTRIBUTE: True} if read.is_literal else {}
    cells.to_parquet(path := folder / "table.parquet", index=False)
    return str(path)


def _validated(
    spec: Spec, source: Rows | Series, most: int, places_checkpoints: bool, progress: bool
) -> xr.Dataset:
    """The run, for a time of up to `most` steps that held-out data choose."""
    trial, step = validation.trial_of(spec, source), spec.training.step
    tried = validation.candidates(trial, most, progress) if trial else []
    choice = validation.chosen(trial, tried) if trial else validation.Choice(0, 0.0, np.zeros(1))
    storing: dict[str, Any] = {"time": max(1, choice.steps) * step}
    if not places_checkpoints:
        storing |= {"checkpoint_at": [mark * step for mark in validation.checkpoints(choice.steps)]}
    run = train(spec.changed({"training": storing}), progress=progress)
    weights = validation.checkpoint_weights(run["s"].to_numpy(), choice.share)
    run["checkpoint_weight"] = ("s", weights, {"long_name": "weight of each checkpoint in a prediction"})
    said = "There are too few observations to hold any out, so the model is the smoother alone."
    if trial:
        said = validation.summary(trial, tried[0], choice)
        times = np.round([step * each.steps for each in tried], 9)
        losses = [each.losses.mean() for each in tried]
        run["cost_validation"] = (
            "tried",
            losses,
            {"long_name": "mean held-out loss of the averaged prediction"},
        )
        run = run.assign_coords(tried=("tried", times, {"long_name": "training time tried"}))
    log.info(said)
    return run.assign_attrs(stop_at=float(run["s"][-1]) if choice.steps else 0.0, validation=said)


def _attempt(
    settings: dict[str, Any], own: dict[str, Any], source: Rows | Series, most: int, progress: bool
) -> xr.Dataset:
    """Train for the user's own time, or else for one that is validated."""
    step, time = settings["training"]["step"], own.get("time")
    if "step" not in own and isinstance(time, int | float) and time > 0:
        step = time / math.ceil(time / step)
    spec = load_spec(merge(settings, {"training": {"step": step, "time": own.get("time", most * step)}}))
    if time is None:
        return _validated(spec, source, most, bool(_STORING & own.keys()), progress)
    every = max(1, round(spec.training.time / step) // _CHECKPOINTS)
    return train(
        spec.changed({"training.checkpoint_every": own.get("checkpoint_every", every)}), progress=progress
    )


def _fitted(
    described: dict[str, Any], given: dict[str, Any], source: Rows | Series, progress: bool
) -> xr.Dataset:
    """Train with the defaults under the user's settings. A default step that diverges is halved."""
    usual, most = defaults(load_spec(described), source, described["data"])
    settings = merge(merge(described, usual), {**given, "data": described["data"]})
    own, step = given.get("training", {}), settings["training"]["step"]
    if not isinstance(step, int | float) or step <= 0:
        raise UserError(f"training.step: must be a positive number, not {step!r}.")
    for _ in range(0 if "step" in own else _TRIES - 1):
        try:
            return _attempt(merge(settings, {"training.step": step}), own, source, most, progress)
        except Diverged:
            log.info("Training diverged, so it starts again with half the step.")
            step /= 2
    return _attempt(merge(settings, {"training.step": step}), own, source, most, progress)


def _merge_data_options(options: dict[str, Any], settings: Any) -> dict[str, Any]:
    """Return the `data` keys of `settings` with the arguments `options` of `fit`, which must not contradict them."""
    if not isinstance(settings, Mapping):
        raise UserError(f"settings: `data` must be a mapping of keys, not {settings!r}.")
    for key, argument in (("file", "table"), ("target", "target")):
        if key in settings:
            raise UserError(
                f"settings: data.{key} is set by the argument `{argument}`. Remove it from the settings."
            )
    arguments = DataKeys.parse(options, "data")
    given = {key: getattr(arguments, key) for key in options if getattr(arguments, key) not in (None, ())}
    parsed = DataKeys.parse(settings, "data")
    for key in given.keys() & settings.keys():
        if given[key] != getattr(parsed, key):
            raise UserError(
                f"{key} is {options[key]!r}, and settings has data.{key} = {settings[key]!r}. Give only one."
            )
    return {**given, **settings}


def fit(
    table: Any,
    target: Any,
    output: str | Path | None = None,
    *,
    classify: bool | None = None,
    categories: Sequence[str] = (),
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    date_format: str | None = None,
    sheet: str | None = None,
    missing: Sequence[str | float] = (),
    not_missing: Sequence[str | float] = (),
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> xr.Dataset:
    """Train a network to predict `target` from the other columns, and return the run for `predict`.

    Args:
        table: a file, a data frame of any library, or an array X.
        target: a column's name, a list of names, or the values y. Those are matched to rows by index if both
            have one, and else by position.
        output: a netCDF file to save the run in.
        classify: whether a numeric target is classes. Default: only if it is 0 and 1. Words always are.
        categories: columns to read as categories although they hold numbers.
        ignore: columns to leave out.
        decimal: `.` or `,`, where a text file leaves it open.
        date_format: such as `%d/%m/%Y`, where dates can be read in two ways.
        sheet: the worksheet, where a workbook has several.
        missing: codes that stand for a missing value, such as -999.
        not_missing: values that are data although they look like such codes.
        seed: every random draw is a function of this.
        settings: keys of a run spec, nested or dotted, in place of the defaults. Giving `training.time` skips
            the cross-validation, and giving `data.time` fits a series with gaps.
        progress: show progress bars.
    """
    if not isinstance(settings, Mapping | None):
        raise UserError(f"settings must be a mapping of spec keys to values, not {settings!r}.")
    if classify not in (None, True, False):
        raise UserError(f"classify must be True, False or None, not {classify!r}.")
    classify = None if classify is None else bool(classify)
    given, is_file = merge({"seed": seed}, settings or {}), isinstance(table, str | os.PathLike)
    if seed not in (0, given["seed"]):
        raise UserError(f"seed is {seed}, and settings has seed = {given['seed']}. Give only one.")
    Spec.parse({key: value for key, value in given.items() if not isinstance(value, dict)})
    if output is not None:  # a bad path should fail now, not after training
        output = resolve_path(output)
        require_replaceable(output, "run", *[resolve_path(table)] if is_file else [])
    categories, ignore = (
        [names] if isinstance(names, str) else list(names) for names in (categories, ignore)
    )
    options = {"decimal": decimal, "date_format": date_format, "sheet": sheet, "categories": categories}
    data = _merge_data_options(
        {**options, "missing": missing, "not_missing": not_missing}, given.get("data", {})
    )
    keys = DataKeys.parse(data, "data")
    read, targets = _with_target(read_table(table, keys.sheet, keys.times), table, target)
    if keys.date_format:
        Columns(read, keys).require_date_format_used()
    basis = _basis(read, targets, data | {"categories": keys.categories}, ignore, classify)
    described = merge(basis, {"problem": given.get("problem", {})})
    # Read here first, so that an error names the user's table and not our copy of it.
    spec = Spec.parse(described)
    if classify is not None and classify != (spec.problem.predicts == "classes"):
        raise UserError(
            f"classify is {classify}, and settings has problem.kind = {spec.problem.kind}. Give only one."
        )
    source = table_of(spec, read)
    if isinstance(source, Rows) and len(source.y) < validation.FOLDS:
        raise UserError(
            f"{read.name} has {len(source.y)} rows with a target. A fit needs {validation.FOLDS} or more."
        )
    for note in () if progress else source.notes:  # with progress, training gives them
        log.warning(note)
    with TemporaryDirectory(prefix="mfnode-fit-") as folder, blaming_their_line():
        if not is_file:
            described = merge(described, {"data.file": _saved(read, ignore, Path(folder))})
        run = _fitted(described, given, source, progress)
    if not is_file:
        run.attrs["spec"] = canonical(merge(json.loads(run.attrs["spec"]), {"data.file": read.name}))
    if output is not None:
        save_result(run, output)
    return run
