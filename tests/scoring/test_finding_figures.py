"""The pictures of the studies."""

from itertools import combinations

import pytest
from rlzoo.board.figures.findings import finding_figure

from rlzoo.board.findings import Finding, Line, Panel


def test_names_of_crowded_points_never_cover_each_other():
    places = {"low": (0, 0), "high": (1, 1), **{f"crowded-{index}": (0.5, 0.5) for index in range(9)}}
    lines = [Line(label=name, x=[x], y=[y]) for name, (x, y) in places.items()]
    panel = Panel(title="t", x_label="x", y_label="y", lines=lines, points_only=True)
    finding = Finding(name="n", kind="test", question="q", method="m", conclusion="c", runs=0, panels=[panel])
    figure = finding_figure(finding)
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert len(axes.lines) == len(places)
    assert {name.get_text() for name in axes.texts} >= {"low", "high", "crowded-0", "crowded-1"}
    assert not any(a.overlaps(b) for a, b in combinations([name.get_window_extent() for name in axes.texts], 2))


@pytest.mark.parametrize(("y_range", "shown"), [(None, (-2.45, 7.45)), ((0, 1), (0, 1))])
def test_the_axis_follows_the_lines_unless_a_range_is_given(y_range, shown):
    panel = Panel(title="t", x_label="x", y_label="y", lines=[Line(label="a", x=[0, 1], y=[-2, 7])], y_range=y_range)
    finding = Finding(name="n", kind="test", question="q", method="m", conclusion="c", runs=0, panels=[panel])
    assert finding_figure(finding).axes[0].get_ylim() == pytest.approx(shown)  # with margins of 5%
