import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from rlzoo.cli.common import CommonOptions, Outcome
from rlzoo.files.text import printable


@dataclass(frozen=True)
class Options(CommonOptions):
    """Test that an algorithm conforms, then measure its gradient's bias. A failed rule exits with status 1.

    Example: rlzoo check gspo+tis
    """

    algorithm: Positional[str] = "grpo"
    """NAME[+NAME...][:key=value,...], or the path of a Python file."""
    out: Path | None = None
    """The folder for the plot. By default runs/check; with --json, no plot."""
    against: str | None = None
    """A rival. Its bias, and the tokens that it acts on, are shown beside this algorithm's."""


def run(options: Options) -> Outcome:
    import torch

    import rlzoo
    from rlzoo.board.figures.plots import save_png
    from rlzoo.cli.show.audit import audit_figure, print_audit, print_contrast
    from rlzoo.cli.show.tables import print_table
    from rlzoo.files.writing import make_folder
    from rlzoo.objective.check.audit import audit, blind_spots
    from rlzoo.objective.check.conformance import conformance
    from rlzoo.objective.check.contrast import contrast

    torch.set_num_threads(1)
    algorithm = rlzoo.algorithm(options.algorithm)
    rival = rlzoo.algorithm(options.against) if options.against else None
    findings = conformance(algorithm)
    failed = [each.rule for each in findings if not each.passed]
    # The audit's sums rest on the rules, so it would mislead where one fails.
    points, plot = [] if failed else audit(algorithm), None
    notes = blind_spots(algorithm) if points else []
    theirs, contrasts = (audit(rival), contrast(algorithm, rival)) if rival and points else ([], [])
    if points and (out := options.out or (None if options.json else Path("runs/check"))):
        make_folder(out)
        plot = out / f"{re.sub(r'[^A-Za-z0-9+=-]+', '_', Path(algorithm.name).name.removesuffix('.py'))[-80:]}.png"
        save_png(audit_figure(algorithm.name, points, notes), plot)

    def show() -> None:
        rows = [("pass" if each.passed else "FAIL", each.meaning, each.detail) for each in findings]
        print_table(f"Conformance of {algorithm.name}", ("", "Rule", "Fault"), rows)
        if points:
            print_audit(points, notes)
            if rival:
                print_contrast((algorithm.name, rival.name), (points, theirs), contrasts)
            print(printable(f"Plot: {plot}"))

    result: dict[str, Any] = {
        "algorithm": algorithm.name,
        "passed": not failed,
        "conformance": [asdict(each) for each in findings],
    }
    result |= {"audit": [asdict(each) for each in points], "audit_notes": notes, "plot": str(plot) if plot else None}
    if rival:
        compared = {"audit": list(map(asdict, theirs)), "tokens": list(map(asdict, contrasts))}
        result["against"] = {"algorithm": rival.name, **compared}
    places = ", ".join(map(algorithm.where, algorithm.parts.values()))
    return Outcome(result, show, int(bool(failed)), f"{algorithm.name} fails {', '.join(failed)}. See {places}.")
