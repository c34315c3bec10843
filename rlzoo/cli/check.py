from dataclasses import asdict, dataclass
from typing import Any

from tyro.conf import Positional

from rlzoo.cli.common import CommonOptions, Outcome


@dataclass(frozen=True)
class Options(CommonOptions):
    """Test that an algorithm keeps the rules. A failed rule exits with status 1.

    Example: rlzoo check gspo+tis --against minirl
    """

    algorithm: Positional[str] = "grpo"
    """NAME[+NAME...][:key=value,...], or the path of a Python file."""
    against: str | None = None
    """A rival. The settings that differ and the tokens that each acts on are shown too."""


def run(options: Options) -> Outcome:
    import torch

    import rlzoo
    from rlzoo.cli.show.check import print_contrast, print_rules
    from rlzoo.objective.check.conformance import conformance
    from rlzoo.objective.check.contrast import contrast, other_settings
    from rlzoo.objective.reach import unportable

    torch.set_num_threads(1)
    algorithm = rlzoo.algorithm(options.algorithm)
    rival = rlzoo.algorithm(options.against) if options.against else None
    findings, notes = conformance(algorithm), list(unportable(algorithm.texts))
    failed = [each.rule for each in findings if not each.passed]
    result: dict[str, Any] = {"algorithm": algorithm.name, "passed": not failed, "notes": notes}
    result["conformance"] = list(map(asdict, findings))
    # The comparison rests on the rules, so it would mislead where one fails.
    if rival and not failed:
        settings, tokens = other_settings(algorithm, rival), contrast(algorithm, rival)
        result["against"] = {"algorithm": rival.name, "settings": settings, "tokens": list(map(asdict, tokens))}

    def show() -> None:
        print_rules(algorithm.name, findings, notes)
        if rival and not failed:
            print_contrast((algorithm.name, rival.name), settings, tokens)

    places = ", ".join(map(algorithm.where, algorithm.parts.values()))
    return Outcome(result, show, int(bool(failed)), f"{algorithm.name} fails {', '.join(failed)}. See {places}.")
