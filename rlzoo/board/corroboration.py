"""What large runs say of our board and of one algorithm, in a sentence each."""

from collections.abc import Sequence

from rlzoo.board.cells import listed
from rlzoo.board.findings import published_figures
from rlzoo.board.large_runs import CONDITION, read_sources, reported


def agreement_on(conditions: Sequence[str]) -> str:
    figures = published_figures("agreement")

    def agreement(condition: str) -> str:
        share, pairs, sources = (figures[f"{condition} {key}"] for key in ("share", "pairs", "sources"))
        origin = "one source" if sources == 1 else f"{sources:g} sources"
        missed = "" if figures[f"{condition} met"] else ", which misses our target"
        return f"{share:.0%} of pairs on {condition} ({pairs:g} pairs from {origin}{missed})"

    if not (tested := [each for each in conditions if f"{each} share" in figures]):
        return f"Our order on {listed(conditions)} has not been tested against large runs yet."
    return f"Our order matches theirs in {listed(list(map(agreement, tested)))}."


def trust_in_words() -> str:
    """Which conditions have been shown to foretell large runs, and which not."""
    figures, told = published_figures("agreement"), list[str]()
    for met, words in ((1, "has been shown to agree with large runs on"), (0, "missed its target of agreement on")):
        if named := [
            f"{each} ({figures[f'{each} share']:.0%})"
            for each in CONDITION.values()
            if figures.get(f"{each} met") == met
        ]:
            told.append(f"{'It' if told else 'Our board'} {words} {listed(named)}.")
    if untested := [each for each in CONDITION.values() if f"{each} met" not in figures]:
        told.append(f"It has not been tested on {listed(untested)}.")
    return " ".join(told)


def found_at_scale(entry: str, conditions: Sequence[str]) -> str:
    """At any settings of its algorithm, in the regimes that these conditions stand for."""
    name = entry.partition(":")[0]
    stated = [each for each in reported(read_sources()) if each.run.collapsed is not None]
    alike = [each for each in stated if each.setup.condition in conditions]
    if not (own := [each for each in alike if name in each.run.algorithms]):
        return f"None of this kind says whether {name} holds."
    fell = [each for each in own if each.run.collapsed]
    told = f"There, {name} collapsed in {len(fell)} of {len(own)} runs" if fell else f"There, {name} never collapsed"
    beside = [
        run for each in fell for run in each.setup.runs if run.collapsed is False and run.replay == each.run.replay
    ]
    if lasted := sorted({other for run in beside for other in run.algorithms} - {name}):
        return f"{told}, where {listed(lasted)} held."
    return f"{told}." if fell else f"{told}, in {len(own)} run{'s' * (len(own) > 1)}."
