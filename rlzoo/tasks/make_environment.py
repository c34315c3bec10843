"""From what `--task` names to a Gymnasium environment, and the source files behind it."""

import inspect
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

import rlzoo.tasks.countdown  # noqa: F401 - it registers its id
from rlzoo.errors import UserError, first_line
from rlzoo.tasks.user_files import UserFiles

Environment = gymnasium.Env[Any, Any]

_LOADING = 10  # times a call's limit, since it may load a data set or a model


def make_environment(source: str, vocabulary: int) -> tuple[Environment, UserFiles]:
    """`source` is FILE.py, FILE.py:Name, a registered id, or module:Id."""
    place, _, name = (source, "", "") if source.lower().endswith(".py") else source.rpartition(":")
    files, module = UserFiles(source, {}), None
    if place.lower().endswith(".py"):
        files = UserFiles.read(place, "environment")
        module = files.run()
    elif place:
        files, module = _imported(place, source)
    maker = _maker(module, name, source) if module and name not in gymnasium.registry else None
    with files.calling(lambda: "That happened while the environment was made, with no arguments.", _LOADING):
        environment = _call(maker, vocabulary) if maker else _registered(name, source)
    if not isinstance(environment, gymnasium.Env):
        raise UserError(f"{source} gives a {type(environment).__name__}, which is no gymnasium.Env.")
    # A registered id may lead to code in any module.
    texts = dict(files.texts)
    for kind in type(environment.unwrapped).__mro__:
        path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        if path.endswith(".py") and kind.__module__.partition(".")[0] not in ("gymnasium", "rlzoo", "typing", "abc"):
            texts |= UserFiles.read(path, "environment").texts
    return environment, UserFiles(source, texts)


def _imported(name: str, source: str) -> tuple[UserFiles, ModuleType]:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # as `python -m` would find it
    with UserFiles(source, {}).calling(lambda: f"That happened while {name} was looked for.", _LOADING):
        spec = find_spec(name)
    if spec is None:
        raise UserError(f"{source}: there is no module {name} here or installed. A file's name must end in .py.")
    origin = spec.origin or ""
    files = UserFiles(source, UserFiles.read(origin, "environment").texts if origin.endswith(".py") else {})
    with files.calling(lambda: f"That happened while {name} was imported.", _LOADING):
        return files, import_module(name)


def _maker(module: ModuleType, name: str, source: str) -> Any:
    """What the name picks; else the module's `make_env` or `env`, or its one class. None leaves it to the registry."""
    members = vars(module)
    if name:
        return members.get(name)
    if callable(members.get("make_env")):
        return members["make_env"]
    if isinstance(members.get("env"), gymnasium.Env):
        return members["env"]
    kinds = {each for each in members.values() if inspect.isclass(each) and issubclass(each, gymnasium.Env)}
    kinds = {each for each in kinds if each.__module__.partition(".")[0] not in ("gymnasium", "rlzoo")}
    kinds = {each for each in kinds if each.__module__ == module.__name__} or kinds
    leaves = [each for each in kinds if not any(each in other.__mro__[1:] for other in kinds)]
    if not leaves:
        raise UserError(f"{source} must define a subclass of gymnasium.Env, or a function make_env() that returns one.")
    if len(leaves) > 1:
        names = sorted(each.__name__ for each in leaves)
        raise UserError(f"{source} has several environments: {', '.join(names)}. Name one, as in {source}:{names[0]}.")
    return leaves[0]


def _call(maker: Any, vocabulary: int) -> Any:
    if not callable(maker):
        return maker
    wanted = inspect.signature(maker).parameters.get("vocabulary")
    return maker(vocabulary=vocabulary) if wanted and wanted.default is wanted.empty else maker()


def _registered(name: str, source: str) -> Environment:
    try:
        # The checker wants spaces that list every character, which a model's text never keeps to.
        return gymnasium.make(name, disable_env_checker=True)
    except gymnasium.error.Error as error:
        raise UserError(
            f"{source}: {first_line(error)} --task takes FILE.py, FILE.py:Class, a registered id, or module:Id."
        ) from None
