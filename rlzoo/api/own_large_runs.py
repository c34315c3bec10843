"""Setting a user's own run with a real model beside the published ones, from its log."""

import re
from pathlib import Path

from rlzoo.board.large_runs import CONDITION, FOLDER, LargeRun, LargeSetup, Regime, Source, read_sources
from rlzoo.diagnosis.verdict import Diagnosis
from rlzoo.errors import UserError
from rlzoo.files.text import file_name
from rlzoo.files.writing import make_folder, write_text

_AIME24 = re.compile(r"aime[\W_]*(20)?24(?!\d)", re.IGNORECASE)


def outcome(found: Diagnosis, method: str, spec: str | None, replay: bool) -> LargeRun:
    """By the rule that judges our own runs. AIME24 is the last value logged."""
    history, collapse = found.history, found.scores.collapse
    if not (len(history["reward"]) or len(history["accuracy"])):
        raise UserError(f"{history.name} logs neither reward nor accuracy, so nothing shows whether it collapsed.")
    on_aime = all(_AIME24.search(key) for key in found.keys.get("accuracy", "").split(" + "))
    tested = history["accuracy"].values
    is_share = on_aime and len(tested) and 0 <= tested.min() <= tested.max() <= 100
    return LargeRun(
        method=method,
        spec=spec,
        replay=replay,
        aime24=round(tested[-1] * (100 if tested.max() <= 1 else 1), 2) if is_share else None,
        collapsed=bool(collapse),
        collapse_step=round(collapse.step) if collapse else None,
        seeds=1,
    )


def regime_shown(found: Diagnosis) -> Regime:
    if not found.setup.opening:
        raise UserError(f"{found.history.name} logs no mismatch, so give --regime {'|'.join(CONDITION)}.")
    first, *others = (regime for regime, condition in CONDITION.items() if condition in found.setup.conditions)
    if others:
        raise UserError(f"{found.history.name} shows both {first} and {others[0]}. Name the greater with --regime.")
    return first


def add_run(run: LargeRun, regime: Regime, model: str, title: str, url: str, board: Path) -> Path:
    """Runs of one title, regime and model form one set-up, and are compared with each other."""
    path = board / FOLDER / f"{file_name(title.lower().replace(' ', '-'))}.json"
    fresh = Source(title=title, url=url, read="rlzoo read each outcome from the run's log.", setups=[])
    source = Source.of_file(path) if path.exists() else fresh
    if any(each.read != fresh.read for each in (source, *(each for each in read_sources() if each.title == title))):
        raise UserError(f"{title} is the name of a published source. Give your runs another --title.")
    source.url = url or source.url
    if not (setup := next((each for each in source.setups if (each.regime, each.model) == (regime, model)), None)):
        source.setups.append(setup := LargeSetup(name=f"{model}, {regime}", regime=regime, model=model, runs=[]))
    if run not in setup.runs:
        setup.runs.append(run)
    make_folder(path.parent)
    write_text(path, source.model_dump_json(indent=1, exclude_none=True) + "\n")
    return path
