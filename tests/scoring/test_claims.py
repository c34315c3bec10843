import numpy as np
import pytest
from rlzoo.studies.catalogue import STUDIES
from rlzoo.studies.study import Setting
from runs_by_hand import STANDARD, TIME, five, on_standard, spike

from rlzoo.board.claims import rounding
from rlzoo.board.claims.effects import CLAIMS, judge
from rlzoo.board.claims.report import judge_board
from rlzoo.board.table import build_boards


def growing(rate):
    return {"mismatch": 0.5 * np.exp(rate * 4 * np.arange(100) / 100)}


def verdict(claim, *series, tuned=()):
    names = CLAIMS[claim].algorithms
    runs = {
        name: {run.record.settings.seed: run.history() for run in five(name, **each)}
        for name, each in zip(names, series, strict=True)
    }
    return judge(claim, runs, tuned)


@pytest.mark.parametrize(
    ("claim", "rates", "wanted", "effect"),
    [
        ("tis", (0.1, 0.02), "reproduced", 0.08),
        ("tis", (0.02, 0.1), "contradicted", -0.08),
        ("clipping", (0.3, 0.2, 0.1), "reproduced", 0.1),
        ("gspo", (0.005,), "reproduced", 0.005),
        ("gspo", (0.05,), "contradicted", 0.05),
        ("distortion", (0, 0.02, 0.1, 0.2), "reproduced", 0.1),
        ("distortion-down", (0, 0.1), "contradicted", -0.1),
        ("noise", (0.1, 0.1), "reproduced", 0),
    ],
)
def test_claims_about_growth(claim, rates, wanted, effect):
    found = verdict(claim, *map(growing, rates))
    assert (found.verdict, found.effect.value) == (wanted, pytest.approx(effect, abs=1e-9))


@pytest.mark.parametrize(
    ("claim", "rises", "wanted", "effect"),
    [
        ("tis", (16, 2), "reproduced", 3),
        ("gspo", (2**0.5,), "reproduced", 0.5),
        ("gspo", (4,), "contradicted", 2),
        ("noise", (16, 2), "contradicted", 3),
    ],
)
def test_on_standard_growth_counts_the_doublings_of_k3(claim, rises, wanted, effect):
    runs = [
        on_standard(name, seed, k3_kl=spike(0.002, rise, 0.4, 0.6))
        for name, rise in zip(CLAIMS[claim].algorithms, rises, strict=True)
        for seed in (1, 2)
    ]
    (found,) = judge_board([claim], *build_boards(runs))
    assert (found.verdict, found.effect.value) == (wanted, pytest.approx(effect, abs=1e-3))


@pytest.mark.parametrize(("rise", "wanted"), [(2, "inconclusive"), (16, "contradicted")])
def test_the_floor_under_a_collapsed_runs_growth_decides_no_claim(rise, wanted):
    fall = {"accuracy": lambda t: np.where(t < 0.7, 0.9, 0.0), "k3_kl": spike(0.002, rise, 0.4, 0.6)}
    runs = [on_standard("distortion:delta=0", seed, **fall) for seed in (1, 2)]
    runs += [on_standard("gspo", seed, k3_kl=spike(0.002, 32, 0.4, 0.6)) for seed in (1, 2)]
    (found,) = judge_board(["distortion-down"], *build_boards(runs))
    assert (found.verdict, "floor" in found.measure) == (wanted, rise < 10)
    assert found.effect.value == pytest.approx(np.log2(max(rise, 10) / 32), abs=1e-3)


def test_on_standard_the_claims_run_engine_on_ten_seeds_that_the_board_has_not(tmp_path):
    jobs = [job for batch in STUDIES["claims"].batches(Setting(tmp_path, tmp_path, "standard")) for job in batch.jobs]
    assert {job.track for job in jobs} == {"engine"}
    assert len({job.seed for job in jobs} - set(STANDARD.seeds)) == 10


def test_noise_alone_is_inconclusive_and_tuning_is_declared():
    assert verdict("tis", {}, {}).verdict == "inconclusive"
    assert verdict("tis", growing(0.1), growing(0), tuned=["tis"]).verdict == "by construction"
    assert verdict("tis", growing(0), growing(0.1), tuned=["tis"]).verdict == "contradicted"


def test_claims_about_other_signals():
    assert verdict("hacking-signal", {"J": -TIME}, {}).verdict == "contradicted"
    assert verdict("low-probability", {"rho_bin_0_0.01": np.exp(-0.4 * TIME)}).effect.value == pytest.approx(
        0.1, rel=0.02
    )
    early = {"mismatch": np.where(TIME < 0.3, 0.5, 5), "entropy": np.where(TIME < 0.7, 1, 9)}
    assert verdict("early-warning", *[early] * 6).effect.value == pytest.approx(40, abs=3)


def test_table_2():
    found = rounding.simulate(1234).statistics()
    assert [found["mean"], found["std"]] == pytest.approx([1.0, 0.0048], abs=1e-4)
    assert [found["max"], found["min"]] == pytest.approx([1.019, 0.981], abs=2e-3)
