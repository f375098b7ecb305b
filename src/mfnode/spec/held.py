"""Python objects as values of a spec: a `Problem`, a `Prior`, a `Scheme` or a start.

A spec is plain JSON, so it has a token in the object's place. The token leads back to the object only in the
process that made it. A result file therefore never brings code with it.

A token is valid while a spec or the caller refers to its object. The latest problems, priors and schemes are kept
for longer, because `mfnode.flow(run)` and `mfnode.certify(run)` find them from the text in a run's dataset. A start,
which may be a whole run, is not needed again.
"""

import uuid
import weakref
from collections import deque
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, ValidatorFunctionWrapHandler, WrapValidator

from mfnode.errors import UserError

MAX_RETAINED_CODE_OBJECTS = 256
_PREFIX = "<Python object "


class _Token(str):
    value: Any


_tokens: weakref.WeakValueDictionary[str, _Token] = weakref.WeakValueDictionary()
_objects: weakref.WeakValueDictionary[str, Any] = (
    weakref.WeakValueDictionary()
)  # for a token that no spec has
_retained_code: deque[_Token] = deque(maxlen=MAX_RETAINED_CODE_OBJECTS)


def _make_token(text: str, value: Any) -> _Token:
    token = _Token(text)
    token.value = value
    return _tokens.setdefault(text, token)


def _find_token(text: str) -> str:
    """Return the token with this text, which keeps its object alive, or else `text` itself."""
    value = _objects.get(text)
    return _tokens.get(text, text) if value is None else _make_token(text, value)


def _register_object(value: Any) -> Any:
    """Return the text of a path, or the token of an object. Any other `value` is left to be validated."""
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str | int | float | dict | None):
        return value
    for text, reference in _objects.copy().items():
        if reference is value:
            return _make_token(text, value)
    text = f"{_PREFIX}{uuid.uuid4().hex}>"
    with suppress(TypeError):  # a list or a tuple has no weak references
        _objects[text] = value
    return _make_token(text, value)


def _validate_reference(value: Any, validate_text: ValidatorFunctionWrapHandler) -> str:
    token = _register_object(value)  # this name keeps it alive while pydantic copies its text
    return _find_token(validate_text(token))


def _retain_code(text: str) -> str:
    if isinstance(text, _Token) and text not in list(_retained_code):
        _retained_code.append(text)
    return text


# The text of a key that may also be given an object. A spec keeps that object alive.
TextOrData = Annotated[str, WrapValidator(_validate_reference)]
TextOrObject = Annotated[TextOrData, AfterValidator(_retain_code)]


def is_held(text: str | None) -> bool:
    return text is not None and text.startswith(_PREFIX)


def held(text: str, key: str) -> Any:
    if not isinstance(token := _find_token(str(text)), _Token):
        raise UserError(
            f"{key} was a Python object, which a file cannot hold. Give that object again, or put it in a file "
            "and name it as file.py:name."
        )
    return token.value
