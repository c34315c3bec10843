"""docs/settings.md, from the classes that validate a suite. Run this module to print it."""

import json
from collections.abc import Iterator

from pydantic import BaseModel

from rlzoo.engine.settings import NUMBER_FORMATS
from rlzoo.runs.suite import Suite, SuiteTrack


def _table(settings: type[BaseModel]) -> Iterator[str]:
    yield "\n| Setting | Default | Meaning |\n| --- | --- | --- |"
    for name, field in settings.model_fields.items():
        if not isinstance(field.default, BaseModel) and name != "tracks":
            default = "" if field.is_required() else f"`{json.dumps(field.get_default(call_default_factory=True))}`"
            yield f"| `{name}` | {default} | {field.description} |"


def settings_page() -> str:
    tables = {name: type(field.default) for name, field in Suite.model_fields.items()}
    lines = [
        "<!-- Made by `make docs`: edit the settings' classes, not this file. -->\n# A suite's settings\n",
        "Each heading is a table of the TOML file, and the first word of a `--set` key. "
        "`extends` names a suite to start from.",
        *_table(Suite),
    ]
    for name, settings in (tables | {"tracks": SuiteTrack}).items():
        if issubclass(settings, BaseModel):
            lines += [f"\n## {name}{'.NAME' * (settings is SuiteTrack)}", *_table(settings)]
    formats = ", ".join(f"`{name}`" for name in NUMBER_FORMATS[:5])
    return "\n".join([*lines, f"\nThe formats are {formats} and so on up to `{NUMBER_FORMATS[-1]}`.\n"])
