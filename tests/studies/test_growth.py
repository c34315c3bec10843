"""The anatomy of routing flips, and the account that is drawn from it."""

from dataclasses import replace

import pytest
from runs_by_hand import STANDARD

from experiments import anatomy, growth
from experiments.openings import first_mismatch
from rlzoo.engine.models.load_model import load_model


def test_the_exact_gap_is_what_the_engines_k3_estimates():
    found = anatomy.anatomy(STANDARD, None, 0)
    assert found.kl == pytest.approx(first_mismatch(STANDARD, STANDARD.tracks["routing"].sampler, 0)["k3_kl"], rel=0.5)
    assert 0 < found.from_prompt < 1


def test_flips_do_nothing_between_experts_that_are_alike(monkeypatch):
    def alike(*where):
        loaded = load_model(*where)
        twins = {name: each[:1].expand_as(each).clone() for name, each in loaded.weights.items() if ".experts." in name}
        return replace(loaded, weights=loaded.weights | twins)

    monkeypatch.setattr(anatomy, "PROMPTS", 4)
    monkeypatch.setattr(anatomy, "load_model", alike)
    found = anatomy.anatomy(STANDARD, None, 0)
    assert (found.kl, found.apart, found.overrated) == pytest.approx((0, 0, 0), abs=1e-5)
    assert found.near_tie > 0.1


@pytest.mark.parametrize(("unseen", "trained", "stands"), [(8, 1, True), (1, 1, False), (8, 16, False)])
def test_the_account_needs_growth_without_flips_and_less_with_replay(unseen, trained, stands):
    start = anatomy.Anatomy(0.01, 0.3, 0.1, 0.4, 0, 0)
    rises = {growth.UNCHANGED: 16, growth.UNSEEN: unseen, "switch to TIS": 4, growth.TRAINED: trained}
    courses = {
        name: {seed: [start._replace(kl=0.01 * rise * luck)] * 5 for seed, luck in enumerate((0.8, 1, 1.25))}
        for name, rise in rises.items()
    }
    found = growth.account(dict.fromkeys(range(3), start), courses, [])
    assert found["conclusion"].startswith("Under routing flips, k3 grows") == stands
    assert found["tables"][1].rows[2][2] == "0.25 [0.25, 0.25]"
