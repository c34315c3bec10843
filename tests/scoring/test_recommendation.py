"""The choice of one algorithm, on a made-up board."""

import pytest
from ladder_by_hand import entry_runs
from rlzoo.scoring.ladder import as_json
from runs_by_hand import learning, on_standard

import rlzoo
from rlzoo.board.advice import Recommendation
from rlzoo.board.setup import Opening, Setup
from rlzoo.board.table import build_boards
from rlzoo.integrations.recipes import recipes

FALLS = (0.0, 0.0, 0.0)
ENDS = {
    "score-centering": {"engine": (0.99, 0.98, 0.99), "quantized": (0.97, 0.96, 0.97), "reuse": FALLS},
    "tis": {"engine": (0.92, 0.91, 0.92), "quantized": FALLS},
    "icepop": {"engine": (0.91, 0.92, 0.91), "quantized": (0.85, 0.86, 0.85), "reuse": (0.8, 0.8, 0.81)},
    "mis": {"engine": (0.95, 0.5, 0.9)},
    "grpo": {"engine": FALLS},
}


@pytest.fixture(scope="module")
def advise():
    runs = [
        on_standard(name, seed, track, accuracy=learning(end) if end else learning(0.9, 0.5))
        for name, tracks in ENDS.items()
        for track, ends in tracks.items()
        for seed, end in enumerate(ends, 1)
    ]
    ladder = [*entry_runs("score-centering", {"lag": 0, "reuse": 0}), *entry_runs("tis", {"lag": 2, "reuse": 2})]
    board, known = as_json(build_boards([*runs, *ladder])), {name: recipes(rlzoo.algorithm(name)) for name in ENDS}
    return lambda **setup: Recommendation(Setup(**setup), board, known).as_dict()


@pytest.fixture(autouse=True)
def own_objective(monkeypatch):
    """The figures of that study, which a made-up board starts without."""
    figures = {}
    monkeypatch.setattr("rlzoo.board.advice.published_figures", lambda study: figures)
    return figures


def told(result, part):
    return " ".join(result[part])


@pytest.mark.parametrize(
    ("setup", "algorithm", "conditions"),
    [
        ({}, "score-centering", ["engine"]),
        ({"sampler": "bf16", "lag": 0, "updates": 4, "trainer": "trl"}, "score-centering", ["engine"]),
        ({"trainer": "verl"}, "tis", ["engine"]),
        ({"trainer": "slime", "sampler": "int8"}, "icepop", ["quantized"]),
        ({"sampler": "fp8"}, "score-centering", ["quantized"]),
        ({"sampler": "fp8", "updates": 8}, "icepop", ["quantized", "reuse"]),
    ],
)
def test_the_best_that_the_trainer_can_run_on_the_runs_conditions(advise, setup, algorithm, conditions):
    result = advise(**setup)
    assert (result["algorithm"], result["conditions"], result["judged_on"]) == (algorithm, conditions, conditions)


def test_a_better_entry_that_the_trainer_refuses_is_named_and_a_scattered_one_is_no_alternative(advise):
    result = advise(trainer="verl")
    assert result["alternatives"] == ["icepop"]
    assert "score-centering scores higher, but verl cannot run it" in told(result, "evidence")
    assert "scatter too much to place mis" in told(result, "evidence")
    assert "fp8 or int8 sampler, it held in only 0 of 3" in told(result, "weaknesses")
    assert (result["native"], result["thresholds"]["is_high"]) == (True, 2)


def test_where_the_board_is_silent_it_says_so(advise):
    result = advise(lag=2, trainer="verl")
    assert (result["algorithm"], result["conditions"], result["judged_on"]) == ("tis", ["async"], ["engine"])
    assert "not yet judged on async" in told(result, "outside")


def test_a_condition_that_the_choice_has_not_run_is_named(advise):
    assert "not ranked on reuse, so" in told(advise(trainer="verl"), "outside")
    assert "not ranked on" not in told(advise(), "outside")


def test_a_failure_on_the_ladder_is_a_weakness_even_where_a_condition_has_the_same_name(advise):
    assert "mildest test of many updates" in told(advise(), "weaknesses")
    assert "mildest test of asynchronous" in told(advise(), "weaknesses")
    assert "mildest" not in told(advise(trainer="verl"), "weaknesses")


def test_the_answer_itself_warns_of_a_failure_under_a_stress_that_the_user_has_not_ruled_out(advise):
    assert "Do not use it with many updates on one rollout" in advise()["sentence"]
    assert "Do not" not in advise(updates=2)["sentence"]
    assert "Do not" not in advise(sampler="fp8", trainer="verl")["sentence"]


def test_a_best_entry_that_fell_is_not_offered_as_a_cure():
    runs = [on_standard("tis", seed, accuracy=learning(0.9, 0.5)) for seed in (1, 2)]
    found = Recommendation(Setup(), as_json(build_boards(runs)), {"tis": recipes(rlzoo.algorithm("tis"))})
    assert "held in only 0 of 2 seeds" in found.sentence


@pytest.mark.parametrize(
    ("inside", "beyond", "message"),
    [
        ({"sampler": "int8"}, {"sampler": "int4"}, "4-bit"),
        ({"lag": 3, "updates": 5}, {"lag": 4, "updates": 4}, "16 updates old, and ours were at most 15"),
        ({"updates": 16}, {"updates": 17}, "we made at most 16"),
        ({"tokens": 120}, {"tokens": 8192}, "at most 120 tokens, and yours have 8,192"),
        ({"lag": 1}, {"lag": 1, "sampler": "fp8"}, "quantized and async at once"),
        ({"opening": Opening("k3_kl", 0.03, "")}, {"opening": Opening("k3_kl", 0.1, "")}, "far larger"),
        ({"opening": Opening("k3_kl", 7e-4, "")}, {"opening": Opening("k3_kl", 0, "")}, "far smaller"),
    ],
)
def test_what_lies_outside_the_tests_is_said_only_where_it_does(advise, inside, beyond, message):
    assert [message in told(advise(**setup), "outside") for setup in (inside, beyond)] == [False, True]


def test_an_objective_of_ours_that_missed_its_target_is_not_advised(advise, own_objective):
    own_objective["withheld"] = ["score-centering"]
    result = advise()
    assert result["algorithm"] == "tis"
    assert "score-centering" not in result["alternatives"]
    assert "score-centering scores higher, but we developed it on this benchmark" in told(result, "evidence")


def test_advice_says_that_an_entry_was_developed_on_the_benchmark(advise):
    board = as_json(build_boards(on_standard("odds", seed) for seed in (1, 2)))
    found = Recommendation(Setup(), board, {"odds": recipes(rlzoo.algorithm("odds"))})
    assert "developed on this benchmark" in " ".join(found.weaknesses())
    assert "developed on" not in told(advise(), "weaknesses")
