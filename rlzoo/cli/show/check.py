"""What `rlzoo check` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlzoo.cli.show.tables import console, print_table
from rlzoo.files.text import printable
from rlzoo.objective.check.conformance import Finding
from rlzoo.objective.check.contrast import Contrast


def print_rules(name: str, found: Sequence[Finding], notes: Sequence[str]) -> None:
    rows = [("pass" if each.passed else "FAIL", each.meaning, each.detail) for each in found]
    print_table(f"Conformance of {name}", ("", "Rule", "Fault"), rows)
    for note in notes:
        print(printable(f"note: {note}"))


def print_contrast(names: Sequence[str], settings: Mapping[str, Sequence[Any]], contrasts: Sequence[Contrast]) -> None:
    if settings:
        print_table(
            "Settings that differ", ("Setting", *names), [(key, *map(str, pair)) for key, pair in settings.items()]
        )

    def acted_on(each: Contrast, side: int) -> str:
        logged = [f"{name.removesuffix('_fraction')} {share:.1%}" for name, share in each.logged[side].items() if share]
        return "; ".join([f"drops {each.dropped[side]:.1%}, {each.dropped_alone[side]:.1%} alone", *logged])

    rows = [
        (f"{each.mismatch:g}", acted_on(each, 0), acted_on(each, 1), f"{each.cosine:.3f}" if each.cosine else "n/a")
        for each in contrasts
    ]
    print_table("Tokens that each one acts on", ("Mismatch", *names, "Cosine of their gradients"), rows)
    console().print(
        "A dropped token has an advantage but gets no gradient. After it come the shares that it logs itself. "
        "The batch is made up, with responses of at most 12 tokens, so bounds on a response's mean are widened.",
        style="dim",
    )
