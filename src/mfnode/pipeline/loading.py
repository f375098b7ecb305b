"""A study by the name of its class, whether it is ours or in a file of the user's."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from mfnode import userfiles
from mfnode.errors import UserError
from mfnode.spec.section import is_code
from mfnode.studies.base import Study
from mfnode.torch_state import standard_torch_state
from mfnode.userfiles import blaming_their_line


@contextmanager
def loaded(source: str, keys: dict[str, Any], place: str = "") -> Iterator[Study]:
    """The study of `module:name` or `file.py:name`. Within the block it runs among its own file's modules."""
    if not is_code(source):
        module, _, name = source.partition(":")
        yield getattr(import_module(module), name).parse(keys, place)
        return
    with standard_torch_state():
        file, name = userfiles.load(source)
    kind: Any = file.find(name)
    if not (isinstance(kind, type) and issubclass(kind, Study)):
        raise UserError(f"{source}: must be a subclass of mfnode.Study.")
    for method in ("needs", "analyse"):
        if getattr(kind, method) is getattr(Study, method):
            raise UserError(f"{source}: a study must define `{method}`.")
    kind.title = getattr(kind, "title", name)
    kind.__doc__ = kind.__doc__ or ""
    with file.running(), blaming_their_line():
        yield kind.parse(keys, place)
