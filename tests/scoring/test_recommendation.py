"""The choice of one algorithm, on a made-up board."""

import pytest
from runs_by_hand import STANDARD, entry, named, steady

from rlzoo.board.advice import Recommendation
from rlzoo.board.results import Results
from rlzoo.board.setup import Opening, Setup
from rlzoo.board.table import tabulate
from rlzoo.integrations.recipes import recipes_of

GOOD, FALLS = (0.85, 0.86, 0.85), (0, 0, 0)
ENDS = {
    "score-centering": {"routing": (0.97, 0.96, 0.97), "quantized": (0.97, 0.96, 0.97), "reuse": (0.8, 0.8, 0.81)},
    "dppo-tv": {"routing": (0.99, 0.99, 0.98), "quantized": FALLS, "reuse": (0.99, 0.99, 0.98)},
    "tis": {"routing": (0.92, 0.91, 0.92), "quantized": (0.8, 0.8, 0), "reuse": GOOD},
    "icepop": {"routing": (0.91, 0.92, 0.91), "quantized": GOOD, "reuse": (0.9, 0.9, 0.91)},
    "mis": {"routing": (0.95, 0.72, 0.9), "quantized": (0.75,) * 3, "reuse": (0.75,) * 3},
    "gspo": {"routing": (0.98, 0.98, 0.97)},
    "grpo": {"routing": FALLS, "quantized": FALLS, "reuse": FALLS},
}


def advisor(runs):
    board = Results(tabulate(runs))
    known = recipes_of(list(board.table.by_algorithm))
    return lambda **setup: Recommendation(Setup(**setup), board, known).as_dict()


@pytest.fixture(scope="module")
def advise():
    return advisor(
        run for name, tracks in ENDS.items() for track, ends in tracks.items() for run in entry(name, ends, [track])
    )


def told(result, part):
    return " ".join(result[part])


@pytest.mark.parametrize(
    ("setup", "algorithm", "conditions"),
    [
        ({}, "score-centering", ["routing"]),
        ({"sampler": "bf16", "lag": 0, "updates": 4, "trainer": "trl"}, "score-centering", ["routing"]),
        ({"trainer": "verl"}, "icepop", ["routing"]),
        ({"trainer": "slime", "sampler": "int8"}, "score-centering", ["quantized"]),
        ({"sampler": "fp8"}, "score-centering", ["quantized"]),
        ({"updates": 8}, "icepop", ["reuse"]),
        ({"sampler": "fp8", "updates": 8, "trainer": "verl"}, "icepop", ["quantized", "reuse"]),
    ],
)
def test_the_best_safe_entry_that_the_trainer_can_run(advise, setup, algorithm, conditions):
    result = advise(**setup)
    assert (result["algorithm"], result["conditions"], result["judged_on"]) == (algorithm, conditions, conditions)


def test_each_entry_that_scores_higher_is_named_with_why_it_was_passed_over(advise):
    evidence = told(advise(trainer="verl"), "evidence")
    assert "dppo-tv scores higher, but it held in 0 of 3 seeds on quantized." in evidence
    assert "gspo scores higher, but it has not run quantized and reuse." in evidence
    assert "score-centering scores higher, but verl cannot run it" in evidence


def test_of_entries_that_do_as_well_the_one_that_held_most_often_is_named(advise):
    result = advise(trainer="verl")
    assert (result["algorithm"], result["alternatives"]) == ("icepop", ["tis"])
    assert "scatter too much to place mis" in told(result, "evidence")
    level = [*entry("tis", (0.92, 0.91, 0.92), ["routing"]), *entry("icepop", (0.91, 0.92, 0.91), ["routing"])]
    assert advisor([*level, *entry("tis", GOOD), *entry("icepop", GOOD)])()["algorithm"] == "tis"
    result = advisor([*level, *entry("tis", (0.8, 0.8, 0)), *entry("icepop", GOOD)])()
    assert "tis scores a little higher, but over all conditions it held in 5 of 6 runs, against 6 of 6." in told(
        result, "evidence"
    )


def test_a_lost_seed_is_a_weakness():
    result = advisor([*entry("tis", GOOD, ["routing"]), *entry("tis", (0.8, 0.8, 0))])(trainer="verl")
    assert "held in 2 of 3 seeds on quantized" in told(result, "weaknesses")
    assert (result["native"], result["thresholds"]["is_high"]) == (True, 2)


def test_where_the_board_is_silent_it_says_so(advise):
    result = advise(lag=2, trainer="verl")
    assert (result["algorithm"], result["conditions"], result["judged_on"]) == ("icepop", ["async"], ["routing"])
    assert "not yet judged on async" in told(result, "outside")
    assert result["sentence"].endswith("3 of 3 seeds on routing, and in most seeds on quantized and reuse.")


def test_several_stresses_go_by_mixed_where_a_safe_entry_held_there():
    tracks = ("routing", "quantized", "async")
    runs = [*entry("tis", (0.95,) * 3, tracks), *entry("icepop", GOOD, tracks), *entry("mis", (0.8,) * 3, tracks)]
    runs += [*entry("gspo", FALLS, tracks), *entry("gspo", (0.99,) * 3, ["mixed"]), *entry("tis", FALLS, ["mixed"])]
    without = advisor(runs)(sampler="fp8", lag=2)
    assert (without["algorithm"], without["judged_on"]) == ("tis", ["quantized", "async"])
    assert "0 of 3 seeds on mixed" in told(without, "weaknesses")
    advise = advisor([*runs, *entry("mis", (0.9, 0.9, 0), ["mixed"]), *entry("icepop", (1, 0, 0), ["mixed"])])
    result = advise(sampler="fp8", lag=2)
    assert (result["algorithm"], result["judged_on"]) == ("mis", ["mixed"])
    assert "gspo scores higher, but it held in 0 of 3 seeds on routing" in told(result, "evidence")
    assert advise(sampler="fp8")["algorithm"] == "tis"


def changes_to_grpo(**ends):
    specs = {"both": "geo-mis+tis", "wide": "tis:eps_high=0.28"}
    runs = [*entry("grpo", FALLS, ["routing", "quantized"]), *entry("minirl", (0.99,) * 3, ["routing", "quantized"])]
    for name, (routing, quantized) in ends.items():
        spec = specs.get(name, name)
        runs += [*entry(spec, (routing,) * 3, ["routing"]), *entry(spec, (quantized,) * 3)]
    return advisor(runs)


@pytest.mark.parametrize(
    ("ends", "setup", "smallest"),
    [
        ({"both": (0.95, 0.9), "tis": (0.9, 0.9)}, {}, "tis"),
        ({"both": (0.95, 0.9), "tis": (0.95, 0)}, {}, "geo-mis+tis"),
        ({"both": (0.95, 0.9), "tis": (0.75, 0.9)}, {}, "geo-mis+tis"),
        ({"both": (0.95, 0.75), "tis": (0.75, 0.9)}, {"sampler": "fp8"}, "tis"),
        ({"cis": (0.95, 0.9), "tis": (0.9, 0.9)}, {}, "cis"),
        ({"cis": (0.95, 0.9), "tis": (0.9, 0.9)}, {"trainer": "verl"}, "tis"),
        ({"gspo+tis": (0.95, 0.9), "tis": (0.95, 0)}, {}, None),
    ],
    ids=["fewest", "safe", "enough gain", "own condition", "best", "needs no plug-in", "none"],
)
def test_the_smallest_change_to_grpo_is_safe_and_gets_most_of_the_gain(ends, setup, smallest):
    advise = changes_to_grpo(**ends)
    usual, kept = advise(**setup), advise(**setup, keep_grpo=True)
    assert usual["smallest_change"]["algorithm"] == smallest
    assert (usual["algorithm"], kept["algorithm"]) == ("minirl", smallest or "minirl")
    assert ["--keep-grpo" in each["smallest_change"]["sentence"] for each in (usual, kept)] == [bool(smallest), False]


def test_where_no_change_gets_most_of_the_gain_the_nearest_is_named_with_its_share():
    advise = changes_to_grpo(both=(0.75, 0.9), tis=(0.72, 0.9), icepop=(0.95, 0))
    kept = advise(keep_grpo=True)
    sentence = kept["smallest_change"]["sentence"]
    assert kept["algorithm"] == "geo-mis+tis"
    assert "scores 0.49 here, against 0.98 for minirl and 0.14 for GRPO" in sentence
    assert (
        f"more than {(0.49 - 0.14) / (0.98 - 0.14):.0%} of the gain. To get that, add geo-mis and add tis" in sentence
    )


def test_a_change_that_does_not_beat_grpo_is_not_offered():
    kept = advisor([*entry("grpo", GOOD), *entry("minirl", (0.99,) * 3), *entry("tis", (0.75,) * 3)])(keep_grpo=True)
    assert (kept["algorithm"], kept["smallest_change"]["algorithm"]) == ("minirl", None)


def test_a_setting_counts_as_a_change_and_is_named():
    result = changes_to_grpo(wide=(0.95, 0.9))(trainer="trl", keep_grpo=True)
    assert "add tis and set eps_high=0.28. That scores" in result["smallest_change"]["sentence"]
    assert result["config"]["epsilon_high"] == 0.28
    assert changes_to_grpo(wide=(0.95, 0.9), icepop=(0.9, 0.9))(keep_grpo=True)["algorithm"] == "icepop"


def test_the_evidence_for_a_small_change_does_not_set_it_under_itself():
    advise = advisor([*entry("grpo", FALLS), *entry("minirl", (0.95,) * 3), *entry("tis", (0.99, 0.78, 0.9))])
    assert "too much to place tis" in told(advise(), "evidence")
    kept = advise(keep_grpo=True)
    assert (kept["algorithm"], "too much to place" in told(kept, "evidence")) == ("tis", False)


def test_no_change_is_offered_where_grpo_is_not_beaten():
    assert advisor([*entry("grpo", (0.95,) * 3), *entry("tis", GOOD)])()["smallest_change"] is None
    assert advisor(entry("tis", GOOD))(keep_grpo=True)["smallest_change"] is None


def test_a_best_entry_that_fell_is_not_offered_as_a_cure():
    sentence = advisor(entry("tis", FALLS[:2], ["routing"]))()["sentence"]
    assert "no entry holds every condition. tis comes nearest, but it held in 0 of 2 seeds" in sentence


@pytest.mark.parametrize(
    ("inside", "beyond", "message"),
    [
        ({"sampler": "int8"}, {"sampler": "int4"}, "4-bit"),
        ({"lag": 3, "updates": 5}, {"lag": 4, "updates": 4}, "16 updates old, and ours were at most 15"),
        ({"updates": 16}, {"updates": 17}, "we made at most 16"),
        ({"tokens": 120}, {"tokens": 8192}, "at most 120 tokens, and yours have 8,192"),
        ({"lag": 1}, {"lag": 1, "sampler": "fp8"}, "quantized and async at once"),
        ({"opening": Opening("k3_kl", 0.03, "")}, {"opening": Opening("k3_kl", 0.1, "")}, "far larger"),
    ],
)
def test_what_lies_outside_the_tests_is_said_only_where_it_does(advise, inside, beyond, message):
    assert [message in told(advise(**setup), "outside") for setup in (inside, beyond)] == [False, True]


def test_advice_says_what_may_flatter_an_entry(advise):
    ours = named("odds", developed_on="standard")
    flattered = advisor(entry(ours, GOOD, STANDARD.conditions[:1], tokens_sampled=steady(2 * 50 * 16 * 8)))()
    for words in ("developed on this benchmark", "sampled 2.0 times as many tokens"):
        assert [words in told(each, "weaknesses") for each in (flattered, advise())] == [True, False]
