import numpy as np
import pytest
from runs_by_hand import doubling, made_up, spike, steady

from rlzoo.board.claims import rounding
from rlzoo.board.claims.effects import CLAIMS, judge
from rlzoo.board.table import tabulate

PER_DOUBLING = 1000 / 2400


def verdict(claim, *series):
    sides = zip(CLAIMS[claim].algorithms, series, strict=True)
    return judge(claim, tabulate(made_up(name, seed, **each) for name, each in sides for seed in (1, 2)))


@pytest.mark.parametrize(
    ("claim", "doublings", "wanted", "effect"),
    [
        ("tis", (4, 1), "reproduced", 3),
        ("tis", (1, 4), "contradicted", -3),
        ("clipping", (3, 2, 1), "reproduced", 1),
        ("gspo", (0.5,), "reproduced", 0.5),
        ("gspo", (2,), "contradicted", 2),
        ("distortion", (0, 0.2, 1, 2), "reproduced", 1),
        ("distortion-down", (0, 1), "contradicted", -1),
        ("noise", (1, 1), "reproduced", 0),
        ("noise", (4, 1), "contradicted", 3),
    ],
)
def test_claims_about_growth(claim, doublings, wanted, effect):
    found = verdict(claim, *({"k3_kl": doubling(each)} for each in doublings))
    assert (found.verdict, found.effect.value) == (wanted, pytest.approx(effect * PER_DOUBLING, abs=1e-4))


def test_seeds_that_disagree_are_inconclusive():
    runs = [made_up("grpo", seed, k3_kl=doubling(seed)) for seed in (1, 2, 3)]
    runs += [made_up("tis", seed, k3_kl=doubling(1.5)) for seed in (1, 2, 3)]
    assert judge("tis", tabulate(runs)).verdict == "inconclusive"


def test_claims_about_other_signals():
    assert verdict("hacking-signal", {"J": np.negative}, {}).verdict == "contradicted"
    falling = {"rho_bin_0_0.01": lambda time: np.exp(-2.4 * time)}
    assert verdict("low-probability", falling).effect.value == pytest.approx(0.1, rel=0.02)
    early = {"mismatch": spike(0.5, 10, 0.3, 1), "k3_kl": spike(0.002, 100, 0.3, 1), "entropy": spike(1, 9, 0.7, 1)}
    late, alone = early | {"entropy": spike(1, 9, 0.15, 1)}, early | {"entropy": steady(1)}
    runs = (each | {"grad_norm": steady(1)} for each in (early, late, alone))
    assert verdict("early-warning", *runs).effect.value == pytest.approx(1 / 3)


def test_table_2():
    found = rounding.simulate(1234).statistics()
    assert [found["mean"], found["std"]] == pytest.approx([1.0, 0.0048], abs=1e-4)
    assert [found["max"], found["min"]] == pytest.approx([1.019, 0.981], abs=2e-3)
