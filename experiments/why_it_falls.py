"""Rival accounts of why a run falls, each tested by taking its cause away from a run that is about to."""

from statistics import fmean, median
from typing import Any

from experiments.forks import CHANGES, LEADS, LENGTH, Fork, batches, how_forked, read_forks
from experiments.study import Setting, Study
from rlzoo.board.findings import Line, Panel, Table
from rlzoo.board.intervals import Differences, difference
from rlzoo.runs.stored import StoredRun

CONTROL = "roll-back"
ACCOUNTS = {
    "centring": "each update pulls the model towards its sampler's error",
    "new-error": "that pull adds up only because the error stays the same",
    "mask": "a few penalised tokens take over the gradient",
    "larger-batch": "the gradient is noisy",
    "smaller-error": "the weights move to where the sampler is less accurate",
}
SUPPORTED, UNSUPPORTED, UNDECIDED = "supported", "not supported", "undecided"
_HEADER = ["Account", "What we change", "Forks that fell", "Accuracy lost", "Loss prevented", "k3", "Verdict"]


def _losses(forks: list[Fork]) -> dict[int, float]:
    return {fork.parent.job.seed: fork.loss for fork in forks}


def _verdict(prevented: Differences, forks: list[Fork]) -> str:
    if prevented.is_clear and prevented.value > 0:
        return SUPPORTED
    measured = prevented.is_clear or prevented.is_tie
    return UNSUPPORTED if measured and fmean(fork.fell for fork in forks) > 0.5 else UNDECIDED


def _k3(forks: list[Fork]) -> str:
    first = [fork.history["k3_kl"].between(fork.step, fork.step + fork.parent.every / 2) for fork in forks]
    rises = [rise for fork, k3 in zip(forks, first, strict=True) if (rise := fork.parent.k3_rise(k3)) is not None]
    return f"{median(rises):.1f}" if rises else "n/a"


def _curve(name: str, forks: list[Fork]) -> Line:
    """A fork that diverged counts as 0 from then on."""
    every, tested = forks[0].parent.every, [fork.history["accuracy"].between(fork.step - 1).values for fork in forks]
    means = [fmean(each[index] if index < len(each) else 0 for each in tested) for index in range(LENGTH + 1)]
    steps = [(index - LEADS[0]) * every for index in range(LENGTH + 1)]
    return Line(
        label=CHANGES[name].words, x=steps, y=[round(mean, 3) for mean in means], style=list(CHANGES).index(name)
    )


def _conclude(setting: Setting, runs: list[StoredRun]) -> dict[str, Any]:
    parents, every_fork = read_forks(setting, runs)
    forks = {name: every_fork[name, LEADS[0]] for name in (CONTROL, *ACCOUNTS)}
    method = (
        f"{how_forked(setting, parents)} An account is one possible cause. "
        f"Here the forks begin {LEADS[0] * setting.suite().evaluation.every} steps "
        "before the fall. A fork's loss is the most held-out accuracy that it is ever short of its best so far. An "
        "account is supported if taking its cause away prevents some of the loss, with a 95% interval above 0, and "
        "not supported if it does not and most forks still fall. The k3 is that of a fork's first steps, as a multiple "
        "of its run's opening k3. The accounts can all be true together, and a change may touch more than its own "
        "cause: a smaller error also makes a smaller drift."
    )
    if not forks[CONTROL]:
        return {"method": method, "conclusion": "No run fell late enough on the study's seeds to be forked."}
    prevented = {name: difference(_losses(forks[CONTROL]), _losses(forks[name])) for name in ACCOUNTS}
    verdicts = {name: _verdict(prevented[name], forks[name]) for name in ACCOUNTS}
    fell = {name: f"{sum(fork.fell for fork in own)} of {len(own)}" for name, own in forks.items()}
    rows = [
        [
            ACCOUNTS.get(name, "none: the control"),
            CHANGES[name].words,
            fell[name],
            f"{fmean(_losses(own).values()):.2f}",
            prevented[name].estimate().text("+.2f") if name in prevented else "",
            _k3(own),
            verdicts.get(name, ""),
        ]
        for name, own in forks.items()
    ]
    causes, others = (
        [ACCOUNTS[name] for name in ACCOUNTS if verdicts[name] == each] for each in (SUPPORTED, UNSUPPORTED)
    )
    told = [f"A run whose sampler has a lasting error falls because {', and because '.join(causes)}."] * bool(causes)
    told += [f"It is not because {', or because '.join(others)}."] * bool(others)
    told += [f"With nothing changed but the data, {fell[CONTROL]} forks of such runs fall again."]
    lines = [_curve(name, own) for name, own in forks.items()]
    labels = {"x_label": "steps after the first run's fall", "y_label": "mean held-out accuracy"}
    return {
        "method": method,
        "conclusion": " ".join(told),
        "tables": [Table(caption="Each account", header=_HEADER, rows=rows)],
        "panels": [Panel(title="Forks of runs that were about to fall", **labels, lines=lines, y_range=(0, 1))],
    }


STUDY = Study(
    "why-it-falls", "question", "Why does a run fall under an error that lasts?", _conclude, batches, shares="rescue"
)

if __name__ == "__main__":
    STUDY.main()
