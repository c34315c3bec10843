"""Drift, for objectives whose drift is known from their formulas."""

import pytest

import rlzoo
from experiments.drift_probe import drifts
from rlzoo.runs.suite import load_suite

HALF = """
import rlzoo

class Half(rlzoo.Correction):
    base = "pg"

    def weights(self, batch):
        return 7 * (1 + batch.log_rho.exp()) / 2
"""


def test_it_is_the_share_of_the_error_that_is_left_uncorrected(tmp_path):
    (tmp_path / "half.py").write_text(HALF)
    specs = ("pg", "pg+tis:is_high=none", tmp_path / "half.py", "score-centering")
    *exact, centred = drifts(list(map(rlzoo.algorithm, specs)), load_suite("standard", ["seeds=1"]))
    assert exact == [1, 0, 0.5]
    assert centred == pytest.approx(0, abs=0.06)
