"""The suite of a stored run, for resuming or forking it when none is named."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rlzoo.errors import UserError
from rlzoo.runs.code_settings import code_settings, require_named
from rlzoo.runs.record import Record
from rlzoo.runs.suite import Suite, changed_suite, load_suite, shipped_suite


def stands_for(record: Record, source: str | None) -> bool:
    """Whether `--suite` leaves the run to its own record. A user's file is taken as it is now, and a name as it was."""
    return source is None or (source.lower() == record.suite.name and shipped_suite(source) is not None)


def own_suite(record: Record, changes: Sequence[str], folder: Path) -> Suite:
    """With the user's `changes` on top. Code that the record names must be among them, or in a built-in suite."""
    suite = changed_suite(_as_it_ran(record), changes)
    shipped = shipped_suite(record.suite.source)
    require_named(code_settings(suite), code_settings(shipped) if shipped else {}, changes, folder)
    return suite


def _as_it_ran(record: Record) -> Suite:
    # Only the file has the other tracks, so it is taken while it still gives this very run.
    with suppress(UserError):
        suite = load_suite(record.suite.source, record.suite.changes)
        settings = suite.run_settings(record.track, record.settings.seed).model_copy(
            update={"steps": record.settings.steps}
        )
        if (settings, suite.record().identity()) == (record.settings, record.suite.identity()):
            return suite
    values = record.settings.model_dump(mode="json")
    own: dict[str, object] = {"seeds": [values.pop("seed")], "tracks": {record.track: values.pop("sampler")}}
    own |= record.suite.model_dump(mode="json", include={"name", "version", "scoring"})
    if record.suite.length_factor != 1:
        own["bounds_tuned_for"] = round(record.suite.length_factor**2 * record.settings.rollout.max_tokens)
    return Suite.parse(values | own, record.suite.source).made_from(record.suite.source, record.suite.changes)
