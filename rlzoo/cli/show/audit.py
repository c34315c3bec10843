"""The bias audit as a table and a plot."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from rlzoo.board.figures.plots import literal, panels
from rlzoo.cli.show.tables import console, print_table
from rlzoo.objective.check.audit import REFERENCES, SWEEPS, Bias, Point
from rlzoo.objective.check.contrast import Contrast


def _cell(bias: Bias) -> str:
    if bias.relative_norm is None:
        return f"{bias.norm:.3f} absolute"
    error = f" ± {bias.standard_error:.3f}" if bias.standard_error else ""
    return f"{bias.relative_norm:.3f}{error}" + ("" if bias.angle_degrees is None else f" ({bias.angle_degrees:.1f}°)")


def print_audit(points: Sequence[Point], notes: Sequence[str] = ()) -> None:
    header = ("Mismatch", "Staleness", *(f"Against {name}" for name in REFERENCES.values()), "Variance", "Base's")
    for sweep in SWEEPS:
        rows = [
            (
                *(f"{each.mismatch:g}", f"{each.staleness:g}"),
                *map(_cell, each.bias.values()),
                *(f"{each.variance:.3g}", f"{each.base_variance:.3g}"),
            )
            for each in points
            if each.sweep == sweep
        ]
        print_table(f"Bias as {sweep} rises: relative norm (angle)", header, rows)
    console().print(
        "A figure without ± is exact; ± is one standard error. Against the true gradient, read the angle: "
        "the norm also holds the objective's own scale.",
        style="dim",
    )
    for note in notes:
        console().print(note)


def print_contrast(names: Sequence[str], audits: Sequence[Sequence[Point]], contrasts: Sequence[Contrast]) -> None:
    rows = [
        (f"{pair[0].mismatch:g}", *(_cell(each.bias["own"]) for each in pair))
        for pair in zip(*audits, strict=True)
        if pair[0].sweep == "mismatch"
    ]
    print_table("How far mismatch moves each one's gradient: relative norm (angle)", ("Mismatch", *names), rows)

    def acted_on(each: Contrast, side: int) -> str:
        logged = [f"{name.removesuffix('_fraction')} {share:.1%}" for name, share in each.logged[side].items() if share]
        return f"drops {each.dropped[side]:.1%}, {each.dropped_alone[side]:.1%} alone" + "".join(
            f"; {s}" for s in logged
        )

    rows = [
        (
            f"{each.mismatch:g}",
            acted_on(each, 0),
            acted_on(each, 1),
            "n/a" if each.cosine is None else f"{each.cosine:.3f}",
        )
        for each in contrasts
    ]
    print_table("Tokens that each one acts on", ("Mismatch", *names, "Cosine of their gradients"), rows)
    console().print(
        "A dropped token has an advantage but gets no gradient. After it come the shares that it logs itself. "
        "The batch is made up, with responses of at most 12 tokens, so bounds on a response's mean are widened.",
        style="dim",
    )


def audit_figure(name: str, points: Sequence[Point], notes: Sequence[str] = ()) -> Figure:
    figure, axes = panels(3 * len(SWEEPS))
    for index, sweep in enumerate(SWEEPS):
        norms, angles, variances = axes[3 * index : 3 * index + 3]
        chosen = [each for each in points if each.sweep == sweep]
        levels = [getattr(each, sweep) for each in chosen]
        for key, label in REFERENCES.items():
            sizes, errors, degrees = (
                [float("nan") if (value := getattr(each.bias[key], field)) is None else value for each in chosen]
                for field in ("relative_norm", "standard_error", "angle_degrees")
            )
            norms.errorbar(levels, sizes, errors, marker="o", label=f"against {label}")
            angles.plot(levels, degrees, marker="o")
        variances.plot(levels, [each.variance for each in chosen], "ko-", label="this algorithm")
        variances.plot(levels, [each.base_variance for each in chosen], "o--", color="grey", label="base objective")
        held = "" if sweep == "mismatch" else f", at mismatch {chosen[0].mismatch:g}"
        for panel, title in (
            (norms, "bias: relative norm"),
            (angles, "bias: angle (degrees)"),
            (variances, "variance"),
        ):
            panel.set(title=title, xlabel=sweep + held)
            panel.set_ylim(bottom=0, top=1.08 * panel.get_ylim()[1])
    handles, labels = (a + b for a, b in zip(*(axes[i].get_legend_handles_labels() for i in (0, 2)), strict=True))
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(literal("\n".join([f"Bias audit: {name}", *notes])), x=0.01, ha="left", fontweight="bold")
    return figure
