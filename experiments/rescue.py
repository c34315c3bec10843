"""Which rescue saves a falling run, and how late it may come."""

from statistics import fmean
from typing import Any

from experiments.falls import gains
from experiments.forks import CHANGES, LEADS, Fork, batches, how_forked, read_forks
from experiments.study import Setting, Study
from rlzoo.board.findings import Line, Panel, Table
from rlzoo.board.scores import HELD_GAIN, KEPT_GAIN, running_means
from rlzoo.runs.stored import StoredRun

RESCUES = [name for name, change in CHANGES.items() if change.leads == LEADS]


def _is_saved(fork: Fork) -> bool:
    before = gains(fork.parent.run).between(until=fork.parent.fall).values
    return fork.last_gain >= max(HELD_GAIN, KEPT_GAIN * float(running_means(before).max()))


def _when(steps: int) -> str:
    return f"{abs(steps)} steps {'before' if steps > 0 else 'after'}"


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    (parents, forks), every = read_forks(setting, runs), setting.suite().evaluation.every
    method = (
        f"{how_forked(setting, parents)} It is saved if its last two evaluations have half of the gain, and three "
        "quarters of the best that its run had before the fall. So a fork that falls and climbs back counts as saved, "
        "and one that would need longer does not."
    )
    if not (leads := [lead for lead in LEADS if forks[RESCUES[0], lead]]):
        return {"method": method, "conclusion": "No run fell on the study's seeds, so there was nothing to rescue."}
    saved = {name: {lead: list(map(_is_saved, forks[name, lead])) for lead in leads} for name in RESCUES}
    latest = {name: min((lead for lead in leads if fmean(saved[name][lead]) > 0.5), default=None) for name in RESCUES}
    told = [
        f"However early, it does not help to {', or to '.join(named)}."
        if lead is None
        else f"As late as {_when(lead * every)} the fall, you can save most runs if you {', or '.join(named)}."
        for lead in (*reversed(leads), None)
        if (named := [CHANGES[name].words for name in RESCUES if latest[name] == lead])
    ]
    if leads[-1] in latest.values():
        told.append("No later fork was tried, so these runs show no point of no return.")
    accuracy = {
        name: [round(fmean(fork.history["accuracy"].values[-2:].mean() for fork in forks[name, n]), 3) for n in leads]
        for name in RESCUES
    }
    rows = [
        [CHANGES[name].words, *(f"{sum(each)} of {len(each)}" for each in saved[name].values())] for name in RESCUES
    ]
    header = ["What we change", *(f"{_when(lead * every)} the fall" for lead in leads)]
    lines = [
        Line(
            label=CHANGES[name].words,
            x=[-lead * every for lead in leads],
            y=accuracy[name],
            style=list(CHANGES).index(name),
        )
        for name in RESCUES
    ]
    labels = {"x_label": "the fork's start, in steps after the fall", "y_label": "mean last accuracy"}
    return {
        "method": method,
        "conclusion": " ".join(told),
        "tables": [Table(caption="Forks saved, by when they begin", header=header, rows=rows)],
        "panels": [Panel(title="Rescuing GRPO", **labels, lines=lines, y_range=(0, 1))],
    }


_QUESTION = "What saves a run that is falling, and until when?"
STUDY = Study("rescue", "question", _QUESTION, _conclude, batches)

if __name__ == "__main__":
    STUDY.main()
