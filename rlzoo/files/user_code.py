"""Running a user's Python file: what it imports, and messages that point at the line where it went wrong."""

import ast
import hashlib
import linecache
import os
import signal
import sys
import threading
import tokenize
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from rlzoo.errors import UserCodeError, UserError, first_line

TIME_LIMIT = "RLZOO_CALL_SECONDS"
"""The environment variable that sets how long one call into a user's file may take."""
_DEFAULT_SECONDS = 30


class _OverdueError(BaseException):
    """Not an Exception, so that a broad `except` in the user's loop does not swallow it."""


def read_code(path: Path, what: str) -> str:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read the {what} file {path}: {getattr(error, 'strerror', error)}.") from None


def helpers_of(path: Path, text: str) -> dict[str, str]:
    """The text of each module that the file imports, directly or not, and that is not an installed package's."""
    roots = [path.parent, *(Path(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each)]
    found: dict[str, str] = {}
    waiting = [(path, text)]
    while waiting:
        for helper in _imported_files(*waiting.pop(), roots):
            if helper != path and str(helper) not in found:
                found[str(helper)] = read_code(helper, "imported")
                waiting.append((helper, found[str(helper)]))
    return dict(sorted(found.items()))


def _imported_files(path: Path, text: str, roots: list[Path]) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:
        return  # running the file reports it, with its line
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package, level = getattr(node, "module", None), getattr(node, "level", 0)
            for alias in node.names:
                parts = [*(package.split(".") if package else ()), *alias.name.split(".")]
                for root in [path.parents[level - 1]] if level else roots if parts[0] != "rlzoo" else ():
                    stems = [root.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)]
                    candidates = (file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py"))
                    yield from (file.resolve() for file in candidates if file.is_file())


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def execute(path: str, text: str, helpers: Mapping[str, str]) -> ModuleType:
    """Run `text` as a module. As with a script, it can import the files beside it."""
    module = ModuleType(f"rlzoo_file_{digest(text, *helpers.values())[:16]}")
    module.__file__ = path
    # pydantic reads settings' help through these two, and the file may not exist on this machine.
    sys.modules[module.__name__] = module
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    if helpers and (folder := str(Path(path).parent)) not in sys.path:
        sys.path.append(folder)
    for name, loaded in list(sys.modules.items()):
        # A notebook may have imported a helper before it was edited.
        if helpers and getattr(loaded, "__dict__", {}).get("__file__") in helpers:
            del sys.modules[name]
    with guarded({path: text, **helpers}, 10 * call_seconds()):  # it may load a model of its own
        exec(compile(text, path, "exec"), vars(module))
    return module


def call_seconds() -> float:
    text = os.environ.get(TIME_LIMIT, _DEFAULT_SECONDS)
    try:
        if 0 <= (seconds := float(text)) <= 1e6:
            return seconds
    except ValueError:
        pass
    raise UserError(f"{TIME_LIMIT} must be a number of seconds, or 0 for no limit, not {text!r}.")


@contextmanager
def guarded(texts: Mapping[str, str], seconds: float = 0) -> Iterator[None]:
    """Turns an error, an exit or a hang in one of these files, given by path, into a UserError."""
    try:
        with _deadline(seconds):
            yield
    except (Exception, SystemExit, _OverdueError) as error:
        point_at_line(error, texts)
        if isinstance(error, _OverdueError):
            raise UserError(f"{', '.join(texts)}: {error}") from None
        raise


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    def ring(*_: object) -> None:
        raise _OverdueError(f"it did not return within {seconds:g} s. {TIME_LIMIT} sets that limit")

    can_ring = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    if not seconds or not can_ring or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return
    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def point_at_line(error: BaseException, texts: Mapping[str, str]) -> None:
    """If the error passed through one of these files, raise a UserError that names the innermost line."""
    # A GPU that is full says nothing of the line that happened to find it so.
    if isinstance(error, UserError) or type(error).__name__ == "OutOfMemoryError":
        return
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    for path, line in reversed(places):
        if path in texts and line:
            code = "".join(texts[path].splitlines()[line - 1 : line]).strip()
            raise UserCodeError(f"{path}:{line}: {_cause(error)}\n    {code}") from error


def _cause(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it called exit({error.code!r}), which would end the whole command. Return a value, or raise an error"
    if isinstance(error, MemoryError):
        return "it asked for more memory than there is"
    return str(error) if isinstance(error, _OverdueError) else f"{type(error).__name__}: {first_line(error)}"
