"""Digests of mfnode's own code, which follow its import graph and leave out comments and docstrings."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mfnode import STATUS_AT_IMPORT
from mfnode.errors import Changed
from mfnode.provenance import PACKAGE, digest, file_digest

_PROSE_IS_OUTPUT = "mfnode.studies."  # a study's docstring is stored as its method


class _Module(NamedTuple):
    digest: str
    imports: frozenset[str]


@cache
def _file(module: str) -> Path | None:
    top, *below = module.split(".")
    if top != "mfnode" or not all(part.isidentifier() for part in below):
        return None
    place = PACKAGE.joinpath(*below)
    return next((file for file in (place / "__init__.py", place.with_suffix(".py")) if file.is_file()), None)


def _is_inert(node: ast.AST, keep_prose: bool) -> bool:
    if isinstance(node, ast.If):
        return isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING" and not node.orelse
    return not keep_prose and isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _named(node: ast.AST) -> Iterator[str]:
    """What a node may import. A module's full name in quotes counts, since `import_module` takes one."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield str(node.module)
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.startswith("mfnode."):
        yield node.value


@cache
def _read(module: str) -> _Module:
    file = _file(module)
    assert file is not None, module
    tree, keep_prose = ast.parse(file.read_bytes()), module.startswith(_PROSE_IS_OUTPUT)
    names = {module.rpartition(".")[0]}
    for node in ast.walk(tree):
        names.update(_named(node))
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [statement for statement in node.body if not _is_inert(statement, keep_prose)]
    resources = []  # a package's templates and style sheets
    if file.name == "__init__.py":
        others = (
            path
            for path in file.parent.glob("[!._]*")
            if path.suffix in (".html", ".css", ".tex", ".mplstyle")
        )
        resources = [file_digest(path) for path in sorted(others)]
    return _Module(digest([ast.unparse(tree), resources]), frozenset(filter(_file, names)))


@cache
def closure(roots: tuple[str, ...]) -> list[str]:
    """These modules of ours and all that they import, at any depth and in any function."""
    found, waiting = set(roots), list(roots)
    while waiting:
        new = _read(waiting.pop()).imports - found
        found |= new
        waiting += new
    return sorted(found)


@cache
def code_digest(roots: tuple[str, ...]) -> str:
    return digest({module: _read(module).digest for module in closure(roots)})


def require_as_imported(modules: Iterable[str]) -> None:
    """A digest is read from the files, so it speaks for this process only while they are those that it loaded."""
    for file in filter(None, map(_file, modules)):
        status = file.stat()
        if STATUS_AT_IMPORT.get(file) != (status.st_size, status.st_mtime_ns):
            raise Changed(f"{file} has changed since mfnode was imported. Start Python or the command again.")
