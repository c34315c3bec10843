"""Holding stored rows to the code as it stands. A stored record is data: it never chooses code to run."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rlzoo.errors import UserError
from rlzoo.files.tolerance import same_behaviour
from rlzoo.objective.behaviour import behaviour
from rlzoo.objective.spec import algorithm, widened
from rlzoo.runs.job import Job, describe
from rlzoo.runs.record import Record
from rlzoo.runs.runner import grid_of_jobs
from rlzoo.runs.stored import StoredRun
from rlzoo.runs.suite import Suite, load_suite, shipped_suite
from rlzoo.settings import differences


def _require_trusted(named: str, trusted: Collection[str]) -> None:
    if Path(named).expanduser().resolve() not in {Path(each).expanduser().resolve() for each in trusted}:
        raise UserError(
            f"A stored run names {named}, which could run code, and nothing was run. "
            "If you have read it and want it to run, name it after --trust."
        )


def safe_spec(record: Record, trusted: Collection[str] = ()) -> str:
    """The spec of a stored run's algorithm, if every file in it is among those that the user named."""
    spec = record.algorithm.spec
    if ".py" in spec:
        names = spec[: spec.rindex(".py") + len(".py")].strip()
        for name in [names] if Path(names).is_file() else names.split("+"):
            if ".py" in name:
                _require_trusted(name.strip(), trusted)
    return spec


def _safe_suite(record: Record, trusted: Collection[str]) -> Suite:
    source = record.suite.source
    if not shipped_suite(source):
        _require_trusted(source, trusted)
    own, suite = load_suite(source), load_suite(source, record.suite.changes)
    for before, named in ((own.task.reward, suite.task.reward), (own.task.environment, suite.task.environment)):
        if named and named != before:
            _require_trusted(named, trusted)
    if suite.vllm.options != own.vllm.options:
        _require_trusted("vllm.options", trusted)  # among them are a class to import, and trust_remote_code
    return suite


def changed_algorithms(runs: Sequence[StoredRun], trusted: Collection[str] = ()) -> list[str]:
    """The algorithms that no longer do what they did when they ran."""
    distinct = {
        (safe_spec(each, trusted), each.suite.length_factor, each.settings.rollout.max_tokens, each.algorithm.behaviour)
        for each in (run.record for run in runs if run.is_complete)
    }
    return sorted(
        {
            name
            for name, factor, limit, stored in distinct
            if not same_behaviour(stored, behaviour(widened(algorithm(name), factor), limit))
        }
    )


def require_publishable(runs: Sequence[StoredRun]) -> None:
    if from_files := sorted({run.record.algorithm.name for run in runs if _is_from_file(run)}):
        raise UserError(
            f"{from_files[0]} ran from a file that others lack. Move it into algorithms/ and run it by its name."
        )
    if failing := sorted({run.record.algorithm.name for run in runs if run.record.algorithm.failed_rules}):
        raise UserError(f"{failing[0]} fails `rlzoo check`, so it cannot be ranked. Mend it, and run it again.")
    for record in (run.record for run in runs if run.record.settings.engine.portable):
        if not record.is_portable or "pytorch" in record.implementation:
            raise UserError(
                f"A run of {record.algorithm.name} was made without portable arithmetic or without the kernel, so "
                "nobody could verify it. Run it again on Linux with AVX2 and a C++ compiler."
            )
    if changed := changed_algorithms(runs):
        raise UserError(f"{', '.join(changed)} changed behaviour since these runs. Run them again first.")


def picked_seeds(runs: Iterable[StoredRun]) -> Iterator[str]:
    """What is wrong with each row of a built-in suite, as it stands, whose seeds are not that suite's."""
    rows: dict[tuple[str, str, str], set[int]] = defaultdict(set)
    for record in (run.record for run in runs if not run.record.suite.changes and not run.record.parent):
        rows[record.suite.source, record.algorithm.name, record.track].add(record.settings.seed)
    for (source, name, track), seeds in rows.items():
        if (suite := shipped_suite(source)) and seeds not in ({*suite.seeds}, {*suite.seeds, *suite.more_seeds}):
            ran, wanted, more = (", ".join(map(str, sorted(each))) for each in (seeds, suite.seeds, suite.more_seeds))
            needed = f"exactly {wanted}" + f", with all or none of {more}" * bool(more)
            yield f"{name} has seeds {ran} on {track}, but a row of {suite.name} needs {needed}."


def _is_from_file(run: StoredRun) -> bool:
    return bool(run.record.algorithm.files) or ".py" in run.record.algorithm.spec


def rerun_jobs(runs: Sequence[StoredRun], root: Path, trusted: Collection[str] = ()) -> list[Job]:
    """For one entry's runs on one track. Each keeps the weights of its end, and of one late evaluation."""
    record, seeds = runs[0].record, [run.record.settings.seed for run in runs]
    jobs = grid_of_jobs(_safe_suite(record, trusted), [safe_spec(record, trusted)], [record.track], seeds, root)
    if changed := "; ".join(differences(record.conditions(), describe(jobs[0])[0].conditions())[:6]):
        raise UserError(f"The suite {record.suite.source} has changed since {record.algorithm.name} ran: {changed}.")
    every, steps = record.settings.evaluation.every, record.settings.steps
    late = range(steps // every * every, steps // 2, -every) if every else ()
    return [replace(job, keep_every=random.choice(late or [steps])) for job in jobs]
