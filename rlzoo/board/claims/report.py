"""The verdicts on the paper's claims and its figures, as files."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlzoo.board.cells import NO_FORECAST, caption, seeds_in_words
from rlzoo.board.claims import rounding
from rlzoo.board.claims.effects import CLAIMS, judge
from rlzoo.board.intervals import Estimate
from rlzoo.board.results import describe_track
from rlzoo.board.scores import GROWTH_UNIT
from rlzoo.board.table import Table
from rlzoo.board.templates import render
from rlzoo.files.writing import make_folder, to_json, write_text

FORMAT, REPORT = 1, "claims.json"
HEADER = ("Claim", "Verdict", "Effect", "Measured as")


def verdict_row(claim: Mapping[str, Any]) -> tuple[str, ...]:
    size = max(abs(each or 0) for each in claim["effect"].values())
    effect = Estimate(**claim["effect"]).text("+.0f" if size > 100 else "+.2f" if size > 0.5 else "+.4f")
    return claim["statement"], claim["verdict"], effect, claim["measure"]


def _method(runs: Table) -> str:
    factor = runs[0].record.suite.length_factor
    widening = f" Our responses are short, so GSPO and its probes clip {factor:.1f} times as widely as in the paper."
    return (
        f"Each claim is an effect that we measure once for each of {seeds_in_words(runs.seeds)}, on {runs[0].track}. "
        f"{caption(runs)}{widening * (factor != 1)} Growth is in {GROWTH_UNIT}. Brackets are 95% intervals over seeds. "
        f"{NO_FORECAST}"
    )


def write_report(names: Sequence[str], runs: Table, folder: Path) -> dict[str, Any]:
    """`runs` are those of one track. Table 2 needs none."""
    from rlzoo.board.figures.claims import rounding_figure, training_figures  # matplotlib is slow to load
    from rlzoo.board.figures.plots import save_png

    make_folder(folder)
    verdicts = [judge(name, runs) for name in names if name in CLAIMS]
    figures, table = dict(training_figures(runs.by_algorithm)), dict[str, dict[str, float]]()
    if rounding.NAME in names:
        simulations = [rounding.simulate(seed) for seed in rounding.SEEDS]
        verdicts.append(rounding.judge_table(simulations))
        figures.update([rounding_figure(simulations)])
        table = {str(each.seed): each.statistics() for each in simulations}
        table["average"] = rounding.averages(simulations)
    for number, figure in figures.items():
        save_png(figure, folder / f"figure-{number}.png")
    counts = ", ".join(f"{count} {word}" for word, count in sorted(Counter(each.verdict for each in verdicts).items()))
    result: dict[str, Any] = {
        "format": FORMAT,
        "conclusion": f"Of {len(verdicts)} claim{'s' * (len(verdicts) > 1)}: {counts}.",
        "method": _method(runs) if runs else "This claim needs no training.",
        "claims": [verdict.as_dict() for verdict in verdicts],
        "table_2": table or None,
        "figures": [f"figure-{number}.png" for number in sorted(figures)],
        "about": {"track": runs[0].track, **describe_track(runs)} if runs else None,
    }
    write_text(folder / REPORT, to_json(result, indent=2) + "\n")
    shown = {"rows": map(verdict_row, result["claims"]), "table": table, "figures": sorted(figures)}
    write_text(folder / "README.md", render("claims.md.jinja", **result | shown))
    return result
