"""Failures that the user can mend. The command line prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class UserError(Exception):
    """Bad input. The message names the key or file, the cause and the remedy."""


class Diverged(UserError):
    """Training left the finite numbers, or grew past its bound."""


class Misuse(UserError):
    """A wrong argument of ours in the user's code. Where that code is in a file, its line is added."""


class Changed(UserError):
    """Something that a result depends on changed while it was being made, so it was not published."""


@contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise type(error)(f"in {place}: {error}") from None


class Refusals:
    """Collects the errors of independent checks, and raises them together when its block ends."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        lines = [
            f"in {', '.join(places)}: {cause}" if any(places) else cause
            for cause, places in self._places.items()
        ]
        if lines and not failure:
            raise UserError("\n".join(lines))

    @contextmanager
    def noted(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self._places.setdefault(str(error), []).append(place)
