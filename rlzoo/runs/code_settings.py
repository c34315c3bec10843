"""The settings that can choose code to run. A stored record is data, so it never gets to set them by itself."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlzoo.engine.settings import RunSettings, Workload
from rlzoo.errors import UserError
from rlzoo.files.writing import to_json
from rlzoo.settings import flatten, parse_value

_LOADS_CODE = re.compile(r"remote|cls|class|module|plugin|processor", re.IGNORECASE)


def code_settings(settings: Workload) -> dict[str, Any]:
    """Those that are set, by the key that --set gives them."""
    task = {"task.reward": settings.task.reward, "task.environment": settings.task.environment}
    options = {name: value for name, value in settings.vllm.options.items() if _may_name_code(name, value)}
    return {key: value for key, value in task.items() if value} | flatten(options, "vllm.options.")


def without_code(settings: RunSettings) -> RunSettings:
    task = settings.task.model_copy(update={"reward": None, "environment": None})
    options = {name: value for name, value in settings.vllm.options.items() if not _may_name_code(name, value)}
    return settings.model_copy(update={"task": task, "vllm": settings.vllm.model_copy(update={"options": options})})


def require_named(found: Mapping[str, Any], shipped: Mapping[str, Any], changes: Sequence[str], run: Path) -> None:
    """Each setting that was found must have the value that the user's changes or a built-in suite give it."""
    typed = (change.partition("=") for change in changes)
    named = {**shipped, **flatten({key.strip().lower(): parse_value(text) for key, _, text in typed})}
    if unnamed := [
        f"{key}={value if isinstance(value, str) else to_json(value)}"
        for key, value in found.items()
        if named.get(key) != value
    ]:
        raise UserError(
            f"{run} has settings that choose code to run, and rlzoo does not take those from a stored file. "
            f"If you trust that code, name it yourself: --set {shlex.join(unnamed)}"
        )


def _may_name_code(name: str, value: Any) -> bool:
    """vLLM's options change with each release, so only a number or a plain word under a plain name is safe."""
    plain = isinstance(value, int | float | None) or (isinstance(value, str) and re.fullmatch(r"\w*", value))
    return not plain or bool(_LOADS_CODE.search(name))
