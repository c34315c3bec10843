from dataclasses import asdict, dataclass
from typing import Any

from tyro.conf import Positional

from rlzoo.cli.common import CommonOptions, Outcome


@dataclass(frozen=True)
class Options(CommonOptions):
    """Test that an algorithm keeps the rules, then measure its drift. A failed rule exits with status 1.

    Example: rlzoo check gspo+tis --against minirl
    """

    algorithm: Positional[str] = "grpo"
    """NAME[+NAME...][:key=value,...], or the path of a Python file."""
    against: str | None = None
    """A rival. Its drift, the settings that differ, and the tokens that each acts on are shown too."""


def run(options: Options) -> Outcome:
    import torch

    import rlzoo
    from rlzoo.board.findings import read_findings
    from rlzoo.board.folder import published_folder
    from rlzoo.cli.show.check import print_contrast, print_drift, print_rules
    from rlzoo.objective.check.conformance import conformance
    from rlzoo.objective.check.contrast import contrast, other_settings
    from rlzoo.objective.reach import unportable
    from rlzoo.runs.drift import drifts
    from rlzoo.runs.suite import STANDARD, load_suite

    torch.set_num_threads(1)
    algorithm = rlzoo.algorithm(options.algorithm)
    rival = rlzoo.algorithm(options.against) if options.against else None
    findings, notes = conformance(algorithm), list(unportable(algorithm.texts))
    failed = [each.rule for each in findings if not each.passed]
    result: dict[str, Any] = {"algorithm": algorithm.name, "passed": not failed, "notes": notes}
    result["conformance"] = list(map(asdict, findings))
    # The measures rest on the rules, so they would mislead where one fails.
    if not failed:
        study = {each.name: each for each in read_findings(published_folder())}
        measured = drifts([algorithm, rival] if rival else [algorithm], load_suite(STANDARD))
        result |= {"drift": measured[0], "drift_spearman": study["drift"].figures["spearman"]}
    if rival and not failed:
        tokens = contrast(algorithm, rival)
        compared = {"settings": other_settings(algorithm, rival), "tokens": list(map(asdict, tokens))}
        result["against"] = {"algorithm": rival.name, "drift": measured[1], **compared}

    def show() -> None:
        print_rules(algorithm.name, findings, notes)
        if not failed:
            print_drift([result, *([result["against"]] if rival else [])], study["drift"])
        if rival and not failed:
            print_contrast((algorithm.name, rival.name), result["against"]["settings"], tokens)

    places = ", ".join(map(algorithm.where, algorithm.parts.values()))
    return Outcome(result, show, int(bool(failed)), f"{algorithm.name} fails {', '.join(failed)}. See {places}.")
