"""One file for each kind of study: the runs that it needs, how they reduce, and what is expected.

A file here that defines a subclass of `Study` with a `kind` is found by that alone.
"""

import importlib
import pkgutil
from functools import cache

from mfnode.studies.base import Study


@cache
def kinds() -> dict[str, type[Study]]:
    found = {}
    for module in pkgutil.iter_modules(__path__):
        for value in vars(importlib.import_module(f"{__name__}.{module.name}")).values():
            if isinstance(value, type) and issubclass(value, Study) and value.__name__ != "Study":
                found[value.model_fields["kind"].default] = value
    return {kind: study for kind, study in sorted(found.items()) if kind}
