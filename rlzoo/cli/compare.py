from contextlib import suppress
from dataclasses import dataclass

from tyro.conf import Positional

from rlzoo.cli.common import Outcome, PaperOptions, records
from rlzoo.errors import UserError


@dataclass(frozen=True)
class Options(PaperOptions):
    """Set two entries head to head, with the 95% interval of each difference.

    Example: rlzoo compare tis grpo --table tis.tex --figure tis.pdf
    """

    entries: Positional[tuple[str, ...]] = ()
    """Two entries, and then any folders of runs or other trainers' logs. Without those, the published results."""
    suite: str = "standard"
    """Which suite's published results."""


def run(options: Options) -> Outcome:
    if len(options.entries) < 2:
        raise UserError("Name two entries, as in: rlzoo compare tis grpo")
    options.require_kinds()
    from rlzoo.api.loading import load_results
    from rlzoo.board.published import beside_published, published
    from rlzoo.board.scores import GROWTH_UNIT
    from rlzoo.cli.show.tables import print_frame

    first, second, *sources = options.entries
    results = load_results(sources, columns=options.columns()) if sources else published(options.suite)
    lacking = [name for name in (first, second) if name not in results.table.by_algorithm]
    if sources and results.table.runs and len(lacking) == 1:
        # The other may be a published entry. If it is not, `compare` names it as unknown.
        with suppress(UserError):
            results = beside_published(results.table, lacking)
    tracks, overall = (results.compare(first, second, overall) for overall in (False, True))
    if options.table or options.figure:
        from rlzoo.board.figures.paper import comparison_figure

        options.save(tracks, lambda: comparison_figure(tracks, first, second))

    def show() -> None:
        names = {"first": f"A: {first}", "second": f"B: {second}", "low": "difference_low", "high": "difference_high"}
        print_frame("On each track. The difference is A less B", tracks.rename(columns=names))
        if len(overall) and len(results.conditions) > 1:
            print_frame(
                f"Overall, on {', '.join(results.conditions)}", overall.drop(columns="track").rename(columns=names)
            )
        elif len(results.conditions) > 1:
            print("They have not both run every condition, so there is no overall difference.")
        print(
            "Figures are means over the seeds that both have, or over each side's own if under two are shared. "
            f"A tie is a difference whose interval holds 0. Growth is in {GROWTH_UNIT}, and lower is better."
        )

    return Outcome({"first": first, "second": second, "rows": records(tracks), "overall": records(overall)}, show)
