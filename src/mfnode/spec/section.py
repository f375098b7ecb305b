"""What every part of a spec or config shares: closed keys, and errors that name them."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from mfnode.errors import UserError
from mfnode.spec.limits import check_limits

MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-30, 1e30
# A positive number that float32 holds, and whose powers and products in the theorems' constants stay finite.
Magnitude = Annotated[float, Field(ge=MIN_MAGNITUDE, le=MAX_MAGNITUDE)]


def suggest(name: Any, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(str(name), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."


def is_code(text: str | None) -> bool:
    """Whether the text is of the form `file.py:name`."""
    file, _, name = (text or "").rpartition(":")
    return file.endswith(".py") and name.isidentifier()


def wrong(key: str, message: str) -> PydanticCustomError:
    """An error, raised in a validator, about a key below the model that is being validated."""
    return PydanticCustomError("below", "{message}", {"key": key, "message": message})


def _has_stray_boolean(value: Any, annotation: Any) -> bool:
    """Return whether `value` has a boolean where `annotation` admits none. Pydantic would read it as 0 or 1."""
    return _contains_boolean(value) and not _admits_boolean(annotation)


def _contains_boolean(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return isinstance(value, bool) or any(map(_contains_boolean, items))


def _admits_boolean(annotation: Any) -> bool:
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)  # it checks its own keys
    return (
        is_model
        or annotation in (bool, Any, dict, list, tuple)
        or any(map(_admits_boolean, get_args(annotation)))
    )


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
        ser_json_inf_nan="constants",  # the default turns an infinite argument into null
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key, value in given.items() if isinstance(given, Mapping) else ():
            if key not in fields:
                raise wrong(str(key), f"unknown key. {suggest(key, fields)}")
            if _has_stray_boolean(value, fields[key].annotation):
                raise wrong(key, f"cannot be {str(value).lower():.60}. Give a number, or put text in quotes.")
        return given

    @classmethod
    def parse(cls, given: Any, prefix: str = "") -> Self:
        """Validate, or raise a `UserError` with a line for each bad dotted key."""
        check_limits(given)
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise UserError(_describe(error, given, prefix)) from None

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def _is_index(part: int | str, node: Any) -> bool:
    return isinstance(part, int) and isinstance(node, list | tuple) and part < len(node)


def _describe(error: ValidationError, given: Any, prefix: str) -> str:
    causes: dict[str, list[str]] = {}
    for item in error.errors():
        path, node = [prefix] if prefix else [], given
        for part in item["loc"]:  # skip the names that pydantic gives to the members of a union
            if part in node if isinstance(node, Mapping) else _is_index(part, node):
                path, node = [*path, str(part)], node[part]
        context = item.get("ctx", {})
        if item["type"] == "below":
            path, cause = [*path, context["key"]], context["message"]
        elif item["type"] == "missing":
            path, cause = [*path, str(item["loc"][-1])], "is required. Add it."
        else:
            wanted = (
                item["msg"]
                .removeprefix("Input ")
                .removeprefix("Value error, ")
                .replace("valid tuple", "list")
            )
            if isinstance(bound := context.get("ge", context.get("le")), float):  # it would have 30 digits
                wanted = f"{wanted.rpartition(' ')[0]} {bound:.12g}"
            cause = f"{wanted.split(' or instance of')[0]}, not {item['input']!r:.60}"
        causes.setdefault(".".join(path) or "the top level", []).append(cause)
    return "\n".join(f"{key}: {'; or '.join(dict.fromkeys(listed))}" for key, listed in causes.items())
