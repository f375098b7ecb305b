"""`mfnode.init`."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.pipeline.config_sources import find_project_config
from mfnode.provenance import PROJECT
from mfnode.store.atomic import publishing

log = logging.getLogger("mfnode")
MINUTES, CORES = 10.0, 2


def init(
    folder: str | Path = ".",
    problem: str | None = None,
    *,
    table: str | Path | None = None,
    target: str | Sequence[str] = (),
    minutes: float | None = None,
    cores: int | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Path:
    """Write `folder/config.yaml`, unless there is one. With only a folder it is a starter, to edit by hand.

    With anything more, a pilot of at most a minute sizes every study that applies.

    Args:
        problem: `file.py:name` of a function that returns an `mfnode.Problem`. Default: the built-in network.
        table: a file of rows, in place of the problem's own law.
        target: its column or columns to predict.
        minutes: how long `mfnode run` may take. Default: 10.
        cores: those that it will be given. Default: 2.
        settings: keys of a run spec that the pilot must keep, such as `{"training.sigma": 0.5}`.
        progress: show a bar.
    """
    path = resolve_path(folder) / "config.yaml"
    _require_absent(path)
    with publishing(path) as draft:
        if (problem, table, minutes, cores) == (None,) * 4 and not target and not settings:
            shutil.copyfile(PROJECT / "config/starter.yaml", draft)
            return path
        from mfnode.pilot.flight import fly
        from mfnode.pilot.request import Request

        targets = [target] if isinstance(target, str) else list(target)
        budget = MINUTES if minutes is None else minutes, CORES if cores is None else cores
        text, summary = fly(
            Request.checked(path.parent, problem, table, targets, settings or {}, *budget), progress
        )
        draft.write_text(text, encoding="utf-8")
        _require_absent(path)
    log.info("\n".join(summary))
    return path


def _require_absent(path: Path) -> None:
    if (existing_config := find_project_config([path.parent])) and existing_config.parent == path.parent:
        raise UserError(f"{existing_config} exists already. Move it away, or use another directory.")
