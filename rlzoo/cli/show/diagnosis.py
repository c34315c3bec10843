"""A diagnosis, for the terminal."""

from rich.text import Text

from rlzoo.cli.show.tables import console, print_labelled
from rlzoo.diagnosis.logs.signals import LoggedHistory
from rlzoo.diagnosis.verdict import Diagnosis
from rlzoo.files.text import printable

_COLOURS = {"healthy": "green", "warning": "yellow", "collapsed": "red", "not-learning": "yellow", "too-short": "cyan"}


def print_diagnosis(diagnosis: Diagnosis) -> None:
    out, history, scores = console(), diagnosis.history, diagnosis.scores
    verdict = (diagnosis.verdict, f"bold {_COLOURS[diagnosis.verdict]}")
    out.print(Text.assemble((printable(history.name), "bold"), ": ", verdict, f" ({diagnosis.reason})"))

    def shown(value: float | None, form: str, signal: str, unit: str = "") -> str:
        return ("n/a" if len(history[signal]) else "not logged") if value is None else f"{value:{form}} {unit}"

    moves = ", then ".join(f"{each.cause} (step {each.onset:.0f})" for each in diagnosis.moves[:6])
    is_ours = not isinstance(history, LoggedHistory)
    lines = [
        ("Onset", "" if diagnosis.onset_step is None else f"step {diagnosis.onset_step:.0f}"),
        ("Moved first", " and ".join(diagnosis.first_signals)),
        ("Moves", moves),
        ("Warning", f"at step {diagnosis.alarm.step:.0f}: {diagnosis.alarm}" if diagnosis.alarm else ""),
        ("Mismatch", "" if is_ours else history.mismatch_metric or "not logged"),
        ("Growth", shown(scores.growth, "+.2f", "mismatch", diagnosis.growth_unit)),
        ("Entropy stability", shown(scores.entropy_stability, ".2f", "entropy")),
        ("Accuracy", shown(scores.accuracy, ".3f", "accuracy")),
        ("Keys", "" if is_ours else ", ".join(f"{quantity}={key}" for quantity, key in diagnosis.keys.items())),
        *(("Note", note) for note in diagnosis.notes),
        *(("Try", advice) for advice in diagnosis.advice()),
    ]
    print_labelled(lines)
