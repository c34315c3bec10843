"""The early warning, on series whose trouble is planted."""

import numpy as np
import pandas as pd
import pytest

import rlzoo
from rlzoo.diagnosis.verdict import diagnose
from rlzoo.runs.early_warning import Detector, replay
from rlzoo.runs.history import History
from rlzoo.runs.progress import RunDisplay

STEPS = np.arange(1, 401)


def times(factor, after=200, until=400):
    return np.where((after < STEPS) & (until >= STEPS), factor, 1.0)


def lines(**series):
    return pd.DataFrame({"step": STEPS} | series).to_dict("records")


def in_blocks(records):
    """The first step, and then the means of each ten."""
    frame = pd.DataFrame(records)
    means = frame[1:].groupby(-(-frame["step"][1:] // 10) * 10).mean()
    return records[:1] + means.assign(step=means.index).to_dict("records")


def alarms(records, updates=2, lag=0):
    return [(each.step, each.cause) for each in replay(History.from_metrics("", records, updates, lag, 0)).alarms]


def diagnosed(**series):
    return rlzoo.diagnose(pd.DataFrame({"step": STEPS, "reward": 0.7} | series))[0]


@pytest.mark.parametrize("unit", [0.002, 0.02])
@pytest.mark.parametrize("stored", [list, in_blocks])
def test_a_tenfold_k3_warns_within_ten_steps_and_a_threefold_one_never(stored, unit):
    ((step, cause),) = alarms(stored(lines(k3_kl=unit * times(10))))
    assert (200 < step <= 210, cause) == (True, "mismatch rose")
    assert alarms(stored(lines(k3_kl=unit * times(3)))) == []


def test_where_a_step_has_many_updates_it_warns_in_fewer_steps():
    ((step, _),) = alarms(lines(k3_kl=0.002 * times(10)), updates=16)
    assert 200 < step <= 202


def test_the_spread_of_rho_is_read_only_where_there_is_no_k3():
    assert [cause for _, cause in alarms(lines(mismatch=0.06 * times(3)))] == ["mismatch rose"]
    assert alarms(lines(mismatch=0.06 * times(3), k3_kl=0.002)) == []


@pytest.mark.parametrize(
    "k3", [0.002 * times(100, until=202), 1e-12 * times(1e6)], ids=["two wild steps", "an exact sampler's rounding"]
)
def test_what_is_no_surge(k3):
    assert alarms(lines(k3_kl=k3)) == []


@pytest.mark.parametrize(("measure", "after"), [("mismatch", 16), ("k3_kl", 40)])
def test_a_lagging_sampler_may_settle_and_is_then_watched(measure, after):
    records = lines(**{measure: 0.002 * times(20, after) * times(20, 300)})
    assert after < alarms(records)[0][0] <= after + 10
    ((step, _),) = alarms(records, lag=16)
    assert 300 < step <= 310


def test_noise_alone_does_not_warn():
    for noise in np.random.default_rng(1).standard_normal((10, 4, len(STEPS))):
        k3, entropy, norm = np.exp(noise[1:] * [[0.5], [0.3], [0.6]])
        records = lines(reward=(0.5 + 0.15 * noise[0]).clip(0), k3_kl=0.002 * k3, entropy=entropy, grad_norm=norm)
        assert alarms(records) == alarms(in_blocks(records)) == []


def test_a_live_run_is_warned_once_and_at_the_step_that_diagnose_names(capsys):
    series = {"mismatch": 0.01 * times(4, until=300), "entropy": times(9, after=240, until=300)}
    detector, records = Detector(), lines(**series)
    (alarm,) = filter(None, (detector.add(line["step"], line) for line in records))
    so_far = rlzoo.diagnose(pd.DataFrame(records[:290]))[0]
    assert (alarm.step, detector.alarm) == (so_far["warning"]["step"], None)
    with RunDisplay(1, 400) as display:
        for line in records:
            display.step("a", line, 0)
    (printed,) = (line for line in capsys.readouterr().err.splitlines() if "WARNING: mismatch rose" in line)
    assert f"step {alarm.step}/400" in printed


@pytest.mark.parametrize(
    ("series", "cause"),
    [
        ({"entropy": times(8)}, "entropy rose"),
        ({"entropy": times(1 / 20)}, "entropy fell"),
        ({"reward": 0.9 * times(0.6)}, "reward fell"),
        ({"mismatch": 0.01 * times(4)}, "mismatch rose"),
        ({"mismatch": 0.01 * times(4, after=390)}, "mismatch rose"),
    ],
)
def test_what_warns(series, cause):
    run = diagnosed(**series)
    assert (run["verdict"], run["warning"]["cause"]) == ("warning", cause)
    assert run["reason"].startswith(cause)


@pytest.mark.parametrize(
    ("series", "note"),
    [
        ({"entropy": times(4)}, "entropy rose"),
        ({"grad_norm": times(10)}, "grad_norm rose"),
        ({"length": 900 * times(0.2)}, "length fell"),
        ({"mismatch": 0.01 * times(2.1)}, "mismatch rose"),
        ({"mismatch": 0.01 * times(4, until=207)}, "since come back"),
        ({"mismatch": 0.01 * times(4, until=300)}, "since come back"),
    ],
)
def test_a_sign_that_is_often_harmless_is_only_a_note(series, note):
    run = diagnosed(**series)
    assert (run["verdict"], run["warning"], run["onset_step"], run["advice"]) == ("healthy", None, None, [])
    assert sum(note in each for each in run["notes"]) == 1


@pytest.mark.parametrize(
    ("k3", "reward", "warning"),
    [
        (times(10, until=207), 1, None),
        (times(10, until=260), 1, None),
        (times(12), 1, "mismatch rose"),
        (times(10) * times(0.5, 260), 1, None),
        (times(10, until=260), times(0.6, 240, 300), None),
        (times(10, until=207), times(0.6, 300), "reward fell"),
    ],
    ids=["brief", "passed", "going on", "fivefold", "with a dip that passed", "brief, before a dip"],
)
def test_a_surge_in_k3_is_a_warning_only_while_it_is_tenfold(k3, reward, warning):
    records = lines(reward=0.7 * reward, mismatch=0.06, k3_kl=0.002 * k3)
    assert alarms(records)[0][1] == "mismatch rose"
    found = diagnose(History.from_metrics("", records, 2, 0, 0))
    assert (found.verdict, found.alarm and found.alarm.cause) == ("warning" if warning else "healthy", warning)


@pytest.mark.parametrize(
    ("sign", "first", "onset"),
    [({"entropy": times(4, after=50)}, "reward", 300), ({"mismatch": 0.01 * times(2.1, after=250)}, "mismatch", 250)],
)
def test_a_small_rise_dates_a_later_warning_only_if_it_is_in_mismatch(sign, first, onset):
    run = diagnosed(**sign, reward=0.9 * times(0.6, after=300))
    assert (run["verdict"], run["warning"]["cause"], run["first_signals"]) == ("warning", "reward fell", [first])
    assert run["onset_step"] == pytest.approx(onset, abs=3)


def test_a_collapse_has_its_warning_only_if_that_came_first():
    early, late = (diagnosed(reward=0.7 * times(0.01, 300), mismatch=0.01 * times(4, after)) for after in (250, 300))
    assert 250 < early["warning"]["step"] <= 260
    assert (early["collapse_step"], late["collapse_step"], late["warning"]) == (301, 301, None)
