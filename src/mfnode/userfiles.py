"""Run the user's Python files: afresh, each apart from the others, and with a digest of each module's source."""

import functools
import importlib
import inspect
import os
import random
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from mfnode.errors import Misuse, UserError
from mfnode.provenance import PACKAGE, digest_bytes
from mfnode.torch_state import PROCESS_STATE_LOCK

_LIBRARY_DIRECTORIES = [
    Path(directory).resolve()
    for directory in (PACKAGE, sysconfig.get_path("stdlib"), "/usr/lib", "/usr/share")
]
_libraries = {"__main__", "__mp_main__"}  # the modules that are known not to be the user's
_user_names: set[str] = set()  # the modules that were the user's when they were last loaded
_library_count = 0  # of `_libraries` in `sys.modules`, at the last scan
_seen: set[str] = set()  # every file of the user's that has run


class _Thread(threading.local):
    def __init__(self) -> None:
        self.running: UserFile | None = None
        self.collectors: list[dict[str, str]] = []


_thread = _Thread()


def _is_installed(path: Path) -> bool:
    """Test both spellings of `path`: an interpreter or an installed package may lie behind a symbolic link."""
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return True
    resolved = path.resolve()
    in_site_directory = not {"site-packages", "dist-packages"}.isdisjoint(resolved.parts)
    return in_site_directory or any(resolved.is_relative_to(directory) for directory in _LIBRARY_DIRECTORIES)


def _list_unclassified_modules() -> set[str]:
    """Return the names in `sys.modules` that are not known to be libraries.

    Every call of a user's function needs this, so the thousands of libraries are scanned only after an import.
    """
    global _library_count
    names = {name for name in _user_names if name in sys.modules}
    latest = next(reversed(sys.modules))
    if len(sys.modules) - len(names) != _library_count or not (latest in _libraries or latest in names):
        names = sys.modules.keys() - _libraries
        _library_count = len(sys.modules) - len(names)
    return names


def their_modules() -> list[str]:
    """The loaded modules that belong to no installed library, and can be imported a second time."""
    places = {}
    for name in _list_unclassified_modules():
        about = getattr(sys.modules.get(name), "__dict__", {})
        folders = getattr(about.get("__path__"), "_path", None)  # of a package without `__init__.py`
        place = about.get("__file__") or (folders[0] if isinstance(folders, list) and folders else None)
        if isinstance(place, str) and _is_user_path(place):
            places[name] = place
            _user_names.add(name)
        else:
            _libraries.add(name)
            _user_names.discard(name)
    compiled = {
        name.split(".")[0] for name, place in places.items() if place.endswith(tuple(EXTENSION_SUFFIXES))
    }
    return [name for name in places if name.split(".")[0] not in compiled]


@functools.cache
def _is_user_path(path: str) -> bool:
    return Path(path).is_absolute() and not _is_installed(Path(path))


@contextmanager
def collect_source_digests() -> Iterator[dict[str, str]]:
    """Yield a mapping that receives the path and digest of each of the user's modules that runs in the block.

    Where blocks are nested, only the innermost receives it.
    """
    digests: dict[str, str] = {}
    _thread.collectors.append(digests)
    try:
        yield digests
    finally:
        _thread.collectors.pop()


def _compile_source(path: str) -> CodeType:
    source = Path(path).read_bytes()
    _seen.add(path)
    if _thread.collectors:
        _thread.collectors[-1].setdefault(path, digest_bytes(source))
    return compile(source, path, "exec", dont_inherit=True)


class _UserModuleLoader(SourceFileLoader):
    """Ignores cached bytecode, which misses an edit of the same length within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return _compile_source(self.path)


class _UserModuleFinder:
    """Finds modules on `sys.path` as Python does, and gives the user's to `_UserModuleLoader`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and _is_user_path(spec.origin):
            spec.loader = _UserModuleLoader(name, spec.origin)
        return spec


@contextmanager
def _seeded() -> Iterator[None]:
    """Whatever a file or a factory draws from the global generators, such as an nn.Linear, is the same each time."""
    torch = sys.modules.get("torch")
    ours = random.getstate(), np.random.get_state(), torch and torch.default_generator.get_state()
    random.seed(0)
    np.random.seed(0)
    if torch:
        torch.default_generator.manual_seed(0)
    try:
        yield
    finally:
        random.setstate(ours[0])
        np.random.set_state(ours[1])
        if torch:
            torch.default_generator.set_state(ours[2])


class UserFile:
    """A Python file that has run, with its own `sys.path`, working directory and copies of the user's modules."""

    def __init__(self, path: Path) -> None:
        self.path, self.module = path, ModuleType(f"mfnode_user_{path.stem}")
        self.module.__file__ = str(path)
        self._modules = {self.module.__name__: self.module}
        self._search = [str(path.parent), *sys.path, str(Path.cwd()), str(path.parent.parent)]
        self._directory: Path | None = None  # where the user's code last went with `os.chdir`
        importlib.invalidate_caches()
        with blaming_their_line(), self.running(), _seeded():
            exec(_compile_source(str(path)), self.module.__dict__)

    @contextmanager
    def running(self) -> Iterator[None]:
        if _thread.running is self:
            yield
            return
        with PROCESS_STATE_LOCK, self._use_own_directory():
            others = {name: sys.modules.pop(name) for name in their_modules()}
            sys.modules.update(self._modules)
            before, count = (sys.path, _thread.running), len(sys.modules)
            sys.path, _thread.running = self._search, self
            sys.meta_path.insert(sys.meta_path.index(PathFinder), finder := _UserModuleFinder())
            try:
                yield
            finally:
                sys.meta_path.remove(finder)
                self._search = sys.path
                sys.path, _thread.running = before
                if len(sys.modules) != count:
                    self._modules = {name: sys.modules[name] for name in their_modules()}
                for name in self._modules:
                    sys.modules.pop(name, None)
                sys.modules.update(others)

    @contextmanager
    def _use_own_directory(self) -> Iterator[None]:
        caller_directory = Path.cwd()
        if self._directory is not None:
            os.chdir(self._directory)
        try:
            yield
        finally:
            if (directory := Path.cwd()) != caller_directory:
                self._directory = directory
                os.chdir(caller_directory)

    def bound(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, which finds this file's modules if it imports anything when it is called."""

        @functools.wraps(function, updated=())
        def call(*arguments: Any, **keywords: Any) -> Any:
            with self.running():
                return function(*arguments, **keywords)

        return call

    def find(self, name: str) -> Callable[..., Any]:
        if not callable(found := getattr(self.module, name, None)):
            raise UserError(
                f"{self.path} has no function or class {name!r}. Define it, or correct the name after the colon."
            )
        return found

    def made_by(self, name: str, kind: type, arguments: Mapping[str, Any]) -> Any:
        """What the function `name` returns, which must be a `kind`."""
        factory = self.find(name)
        with blaming_their_line(factory), self.running(), _seeded():
            made = factory(**arguments)
        if not isinstance(made, kind):
            raise UserError(
                f"{place_of(factory)}: must return an mfnode.{kind.__name__}, not {type(made).__name__}."
            )
        return made


def load(reference: str) -> tuple[UserFile, str]:
    """Run the file of `file.py:name`, and return it with the name."""
    file, _, name = reference.rpartition(":")
    return UserFile(Path(file)), name


def theirs(function: Callable[..., Any]) -> Callable[..., Any]:
    """Note that a function which was handed over in Python is the user's, so that its lines are blamed."""
    layers = function.module.modules() if hasattr(function, "module") else ()
    for each in (function, type(function).__call__, *(type(layer).forward for layer in layers)):
        if (code := getattr(each, "__code__", None)) and not _is_installed(Path(code.co_filename)):
            _seen.add(code.co_filename)
    return function


def place_of(function: Any) -> str:
    function = inspect.unwrap(function) if callable(function) else function
    code = getattr(function, "__code__", None)
    return (
        f"{code.co_filename}, line {code.co_firstlineno}"
        if code
        else getattr(function, "place", repr(function))
    )


def _advice(message: str) -> str:
    if "inside of a functorch transform" in message or "does not require grad" in message:
        return " Use torch.func.grad in place of torch.autograd.grad."
    if "vmap" not in message:
        return ""
    if "inplace" in message or "in-place" in message:
        return " Build the result with torch.stack or torch.cat, and do not assign to its entries."
    return " Use torch.where in place of `if` or .item(), and draw nothing at random."


@contextmanager
def blaming_their_line(function: Any = None) -> Iterator[None]:
    """Turn an exception that passed through the user's files, or came from `function`, into a `UserError`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, UserError) and not isinstance(error, Misuse):
            raise
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in _seen]
        if isinstance(error, SyntaxError):
            place = f"{error.filename}, line {error.lineno}"
        elif frames:
            place = f"{frames[-1].filename}, line {frames[-1].lineno} ({frames[-1].line})"
        elif function is not None:
            place = place_of(function)
        else:
            raise
        if isinstance(error, SystemExit):
            raise UserError(
                f"{place}: your code exits with {error.code!r}, as sys.exit and argparse do. Remove the call, or put "
                'it under `if __name__ == "__main__":`.'
            ) from None
        cause = str(error).partition("\n")[0]
        kind = "" if isinstance(error, Misuse) else f"{type(error).__name__}: "
        raise UserError(f"{place}: {kind}{cause}{_advice(str(error))}") from None
