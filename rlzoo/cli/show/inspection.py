"""`rlzoo inspect`'s result, for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlzoo.cli.show.tables import console, print_table
from rlzoo.files.text import printable


def print_inspection(result: Mapping[str, Any]) -> None:
    out = console()
    keys = ", ".join(result["keys"].values())
    out.print(printable(f"{result['file']}: {result['responses']:,} responses, {result['tokens']:,} tokens ({keys})"))
    faults = [each for each in result["warnings"] if each["about"] in result["faults"]]
    _print_warnings(faults)
    out.print(
        f"Mismatch {result['mismatch']:.3g}: the standard deviation of rho = learner / sampler probability.",
        end="\n\n",
    )
    for key, title in (("by_probability", "Learner's probability"), ("by_position", "Position in the response")):
        print_table(
            "",
            (title, "Tokens", "Mismatch", "Mean rho", "Mean |log rho|"),
            (
                (
                    f"{row['low']:g} to {row['high']:g}",
                    f"{row['tokens']:,}",
                    *(f"{row[name]:#.3g}" for name in ("mismatch", "rho_mean", "logp_abs_diff_mean")),
                )
                for row in result[key]
            ),
        )
    if "shift" in result["faults"]:
        return
    print_table(
        "",
        ("Correction", "Masked", "Effective sample size", "Mean weight", "If A > 0", "If A < 0"),
        (
            (
                spec,
                f"{row['masked_fraction']:.2%}",
                f"{row['effective_sample_size']:.3f}",
                *(f"{row[name]:#.3g}" for name in ("mean_weight", "mean_weight_positive", "mean_weight_negative")),
            )
            for spec, row in result["corrections"].items()
        ),
    )
    _print_warnings([each for each in result["warnings"] if each not in faults])
    out.print(printable(result["advice"]))


def _print_warnings(warnings: Sequence[Mapping[str, str]]) -> None:
    for warning in warnings:
        console().print(printable(f"Warning: {warning['message']}"), style="yellow")
