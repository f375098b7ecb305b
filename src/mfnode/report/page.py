"""The report: one HTML file that needs nothing else, with claims.csv and claims.tex beside it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import pandas as pd
from markupsafe import Markup, escape

from mfnode.report import chapters, latex, opening, tally, wording
from mfnode.report.claims import COLUMNS
from mfnode.report.formulas import formula
from mfnode.report.records import Record
from mfnode.spec.yaml_io import dump_yaml
from mfnode.store.atomic import publishing
from mfnode.tabular.reading.files import write_table

PAPER = "https://arxiv.org/abs/1912.05475"


def write_report(
    paths: Sequence[Path], panel_files: Sequence[Path], config: Mapping[str, Any], output: Path, key: str
) -> None:
    """`panel_files` are those of `panels.write_figure`. They hold what is needed of the studies at `paths`."""
    records = [
        Record(path, json.loads(file.read_text())) for path, file in zip(paths, panel_files, strict=True)
    ]
    body = chapters.chapters(records)
    figures = {path: file.with_suffix(".pdf") for path, file in zip(paths, panel_files, strict=True)}

    def link(file: Path) -> str:
        return quote(Path(os.path.relpath(file, output.parent)).as_posix())

    page = _templates().get_template("page.html")
    html = page.render(
        records=records,
        findings=opening.findings(records),
        body=body,
        config=config,
        key=key,
        versions=_versions(records),
        data_link=lambda record: link(record.file),
        pdf_link=lambda record: link(figures[record.file]),
        recipe=partial(recipe, folder=output.parent.parent),
        folder=output.parent.name,
    )
    rows = [row for record in records for row in record.table]
    write_table(pd.DataFrame(rows, columns=list(COLUMNS)), output.with_name("claims.csv"))
    for path, text in ((output.with_name("claims.tex"), latex.table(body, key)), (output, html)):
        with publishing(path) as draft:
            draft.write_text(text, encoding="utf-8")


def recipe(record: Record, folder: Path) -> str:
    """A script that prints each of a study's estimates, when it is run in `folder`."""
    path = Path(os.path.relpath(record.file, folder)).as_posix()
    lines = ["import numpy as np", "import xarray as xr", "", f"ds = xr.open_dataset({json.dumps(path)})"]
    for index, row in enumerate(record.rows):
        remark = " ".join(f"{row.name}{'' if row.recipe else ', as stored'}".split())
        expression = row.recipe or f"ds['estimate'][{index}]"
        lines += [f"# {remark}", f"print(float({expression}))  # {row.estimate:.4g}"]
    return "\n".join(lines)


def _versions(records: Sequence[Record]) -> dict[str, str]:
    """Those that made the study files, which need not be those that write the page."""
    names = dict.fromkeys(name for record in records for name in record.versions)
    return {name: wording.joined(r.versions[name] for r in records if name in r.versions) for name in names}


def _prose(text: str) -> Markup:
    """Plain text as HTML, with its powers, its indices and its `code`."""
    parts = re.split(r"`([^`]+)`", text)
    raised, lowered = Markup("<sup>{}</sup>").format, Markup("<sub>{}</sub>").format
    parts[::2] = (wording.typeset(part, escape, raised, lowered) for part in parts[::2])
    parts[1::2] = map(Markup("<code>{}</code>").format, parts[1::2])
    return Markup("".join(parts))


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("mfnode.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"chapters": chapters, "tally": tally, "paper": PAPER}
    templates.filters |= {
        "capitalised": wording.capitalised,
        "counted": wording.counted,
        "formula": formula,
        "label": wording.label,
        "number": wording.number,
        "prose": _prose,
        "sentence": wording.sentence,
        "setting": wording.setting,
        "yaml": dump_yaml,
    }
    return templates
