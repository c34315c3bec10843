"""The studies' conclusions on runs made from formulas, and their runs at a toy size."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from rlzoo.studies import base_rate, holding, lasting, order, pairs
from rlzoo.studies.catalogue import STUDIES
from rlzoo.studies.study import Setting
from runs_by_hand import LADDER, STANDARD, learning, on_ladder, on_standard, spike
from support import request, start_model

import rlzoo
from rlzoo.runs.results import publish
from rlzoo.runs.suite import load_suite

ENDS = {"grpo": 0.6, "tis": 0.9, "gspo": 0.8, "icepop": 0.7}


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    entries = [on_ladder(name, end, rise=5 if name == "grpo" else 1) for name, end in ENDS.items()]
    controls = [on_ladder(name, end, control=True) for name, end in (("frozen", 0.46), ("slow", 0.95))]
    publish([run for runs in (*entries, *controls) for run in runs], folder)
    return Setting(folder / "out", folder)


def finding(name, setting, *entries):
    return STUDIES[name].finding(setting, [run for runs in entries for run in runs])


def first_seed(runs):
    return [run for run in runs if run.record.settings.seed == 1]


def test_what_the_board_shows_of_itself(setting):
    assert finding("told-apart", setting).conclusion.startswith("6 of 6 pairs")
    assert finding("growth-alone", setting).tables[0].rows[0] == ["precision", "3 of 6"]
    controls = finding("controls", setting)
    assert (controls.met, [row[2] for row in controls.tables[0].rows]) == (False, ["5 of 5", "1 of 5"])
    assert controls.conclusion.endswith("leads on: precision, lag, reuse, rate.")


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("fresh-seeds", []),
        ("half-rate", [f"optimiser.learning_rate={LADDER.optimiser.learning_rate / 2}"]),
        ("dense-twin", order.DENSE),
        ("harder-task", order.HARDER),
    ],
)
def test_one_swap_among_four_gives_a_tau_of_two_thirds(setting, name, changes):
    swapped, suite = ENDS | {"tis": 0.8, "gspo": 0.9}, load_suite("ladder", changes)
    found = finding(name, setting, *(on_ladder(each, end, suite=suite) for each, end in swapped.items()))
    assert "tau is 0.67" in found.conclusion
    assert found.met == (name in ("dense-twin", "harder-task"))
    batches = list(STUDIES[name].batches(setting))
    entries = [sorted({job.algorithm.name for job in batch.jobs}) for batch in batches]
    assert sorted(entries) == [[each] for each in sorted(ENDS)]
    jobs = [job for batch in batches for job in batch.jobs]
    assert {job.suite.record().changes for job in jobs} == {tuple(changes)}
    assert not {job.seed for job in jobs} & set(LADDER.seeds)


def test_an_order_says_how_many_seeds_it_rests_on(setting):
    entries = [on_ladder(name, end) for name, end in ENDS.items()]
    assert finding("fresh-seeds", setting, *entries).method.endswith(f"Each has {len(LADDER.seeds)} seeds.")
    alone = map(first_seed, entries)
    assert "one seed, so there is no interval" in finding("fresh-seeds", setting, *alone).method


def test_replay_removes_the_share_of_the_excess_growth_that_it_was_given(setting):
    models = {(): np.exp(4), ("engine.replay=r3",): np.exp(3), order.DENSE: np.exp(2)}
    runs = [on_ladder("grpo", 0.8, rise=rise, suite=load_suite("ladder", changes)) for changes, rise in models.items()]
    assert "R3 removes 50% of the difference" in finding("dense-growth", setting, *runs).conclusion


def test_on_standard_the_twin_is_the_long_one_and_growth_counts_doublings(tmp_path):
    setting = Setting(tmp_path, tmp_path, "standard")
    doublings = {(): 4, ("engine.replay=r3",): 3, ("model.source=start-long-dense",): 0}
    jobs = [job for batch in STUDIES["dense-growth"].batches(setting) for job in batch.jobs]
    assert {(job.suite.record().changes, job.track) for job in jobs} == {(each, "engine") for each in doublings}
    runs = [
        on_standard("grpo", seed, suite=load_suite("standard", changes), k3_kl=k3, mismatch=k3)
        for changes, times in doublings.items()
        for k3 in [spike(0.002, 2**times, 0.5, 1)]
        for seed in (1, 2)
    ]
    found = finding("dense-growth", setting, runs)
    assert "R3 removes 25% of the difference" in found.conclusion
    assert "the twin's is 1.0 times" in found.conclusion
    assert [(row[3][:5], row[4][:6]) for row in found.tables[0].rows] == [(f"+{n}.00", "0.0020") for n in (4, 3, 0)]
    assert [max(line.y) for line in found.panels[0].lines] == [0.032, 0.016, 0.002]


def test_a_model_without_a_twin_is_refused(cli, tmp_path):
    (tmp_path / "own.toml").write_text('extends = "standard"\nmodel = { source = "start-long-dense" }')
    assert "has no dense twin" in cli.refusal("study", "dense-growth", "--suite", "own.toml")


def test_published_pairs_are_specs_that_build_and_are_judged_by_sign(setting, monkeypatch):
    listed = pairs.published_pairs()
    assert len({rlzoo.algorithm(pair[side][0]).name for pair in listed for side in ("better", "worse")}) > 30
    said = [("tis", "grpo"), ("grpo:eps_high=0.28", "icepop"), ("gspo", "grpo:eps_high=0.28")]
    mine = [listed[0] | {"better": [better, "off"], "worse": [worse, "off"]} for better, worse in said]
    monkeypatch.setattr(pairs, "published_pairs", lambda: mine)
    (batch,) = STUDIES["published-pairs"].batches(setting)
    assert {job.algorithm.name for job in batch.jobs} == {"grpo:eps_high=0.28"}
    # On the mildest rung alone, it lies between IcePop and GSPO, as both statements say.
    mild = [run for run in on_ladder("grpo:eps_high=0.28", 0.75) if run.record.track == "precision-int4"]
    rest = [run for run in on_ladder("grpo:eps_high=0.28", 0.95) if run.record.track != "precision-int4"]
    found = finding("published-pairs", setting, mild, rest)
    assert "2 of 3 pairs have the published sign" in found.conclusion
    assert "1 are clearly reversed" in found.conclusion
    assert found.tables[1].rows == [["precision", "2 of 3", "3 of 3", "2 of 3"]]


@pytest.mark.parametrize(("ends", "met"), [((0.7, 0.9, 0.901, 0.8), True), ((0.7, 0.8, 0.9, 0.85), False)])
def test_the_base_rate_is_the_lowest_that_ties_with_the_best(setting, ends, met):
    rates = [factor * LADDER.optimiser.learning_rate for factor in base_rate.FACTORS]
    runs = [
        on_ladder(name, end, suite=load_suite("ladder", [f"optimiser.learning_rate={rate}"]))
        for rate, end in zip(rates, ends, strict=True)
        for name in base_rate.ALGORITHMS
    ]
    found = finding("base-rate", setting, *runs)
    assert found.conclusion.startswith(f"{rates[2]:g} gives the best")
    assert (f"{rates[1]:g} is the lowest rate that ties" in found.conclusion, found.met) == (met, met)


def test_one_seed_shows_no_tie(setting):
    again = [on_ladder(name, end) for name, end in ENDS.items()]
    # GRPO's mismatch rises on the board, and not here.
    assert "3 of the 4 tie" in finding("fresh-seeds", setting, *again).conclusion
    assert "tie" not in finding("fresh-seeds", setting, *map(first_seed, again)).conclusion
    rates = [factor * LADDER.optimiser.learning_rate for factor in base_rate.FACTORS]
    runs = [
        first_seed(on_ladder(name, end, suite=load_suite("ladder", [f"optimiser.learning_rate={rate}"])))
        for rate, end in zip(rates, (0.6, 0.9, 0.8, 0.7), strict=True)
        for name in base_rate.ALGORITHMS
    ]
    assert finding("base-rate", setting, *runs).met


def test_runs_of_another_version_of_the_suite_are_refused(cli, setting, tmp_path):
    (tmp_path / "ladder.toml").write_text(f'extends = "ladder"\nversion = {LADDER.version + 1}')
    words = ("study", "told-apart", "--suite", "ladder.toml", "--board", setting.board)
    assert f"no results of ladder version {LADDER.version + 1}" in cli.refusal(*words)
    assert f"holds runs of version {LADDER.version}" in cli.refusal(*words, "--stored", setting.board)


def test_bias_orders_the_entries_as_their_formulas_do(setting):
    names = [row[0] for row in finding("bias", setting).tables[0].rows]
    assert names.index("tis") < names.index("grpo")


def test_equal_biases_tie_whatever_their_last_digits(setting, monkeypatch):
    def found(noise):
        sizes = iter(0.5 + noise * np.arange(4) * (np.arange(4) < 3) + (np.arange(4) == 3))
        point = lambda: SimpleNamespace(bias={"own": SimpleNamespace(relative_norm=float(next(sizes)))})  # noqa: E731
        monkeypatch.setattr("rlzoo.studies.bias.audit", lambda *_: [point()])
        return finding("bias", setting)

    assert found(1e-12) == found(-1e-12)


@pytest.fixture(scope="module")
def standard(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("standard"), (*holding.MISSION, "a", "b", "c", "d")
    ends = {name: learning(0.97 - index / 100, 0.5 if name == "grpo" else 2) for index, name in enumerate(names)}
    publish([on_standard(name, seed, accuracy=end) for name, end in ends.items() for seed in (1, 2, 3)], folder)
    return Setting(folder / "out", folder, "standard")


@pytest.mark.parametrize(("controls_fall", "met"), [(1, True), (2, False)])
def test_the_phenomenon_needs_learning_drift_and_a_fall(standard, controls_fall, met):
    drift, falls = spike(0.002, 12, 0.4, 0.6), learning(0.9, 0.5)
    recovers = lambda time: learning(0.9)(time) * spike(1, 0.5, 0.5, 0.6)(time)  # noqa: E731
    engine = [{"accuracy": falls, "k3_kl": drift}] * 6 + [{"accuracy": recovers, "k3_kl": drift}]
    engine += [{"accuracy": falls}, {"k3_kl": drift}, {"accuracy": learning(0.6, 0.5), "k3_kl": drift}]
    calm = [{"accuracy": falls}] * controls_fall + [{}] * (10 - controls_fall)
    tracks = {"engine": engine, "exact": [{}] * 10, "fresh": calm}
    runs = [
        [on_standard("grpo", seed, track, **each) for seed, each in enumerate(own)] for track, own in tracks.items()
    ]
    found = finding("phenomenon", standard, *runs)
    assert found.tables[0].rows[0] == ["engine", "9 of 10", "9 of 10", "8 of 10", "7 of 10", "2 of 10"]
    assert (found.met, found.tables[1].rows[0]) == (met, ["0", "yes", "12.0", "640"])


@pytest.mark.parametrize("name", ["slower", "rounded"])
def test_who_holds_is_set_against_the_board(standard, name, monkeypatch):
    batches = []
    monkeypatch.setattr(Setting, "batch", lambda _, specs, tracks, seeds, changes: batches.append((specs, changes)))
    list(STUDIES[name].batches(standard))
    [(labels, changes)] = batches
    assert labels == [*holding.MISSION, "a", "b", "c"]
    suite = load_suite("standard", changes)
    here, there = (each.run_settings("engine", 1) for each in (suite, STANDARD))
    assert here.steps * here.optimiser.learning_rate == there.steps * there.optimiser.learning_rate
    assert (here.steps, here.sampler.weight_offset) == ((2400, 0.05) if name == "slower" else (1200, 0))
    runs = [on_standard(label, suite=suite, accuracy=learning(0.9, 0.5 if label == "a" else 2)) for label in labels]
    found = finding(name, standard, runs)
    assert (found.met, found.conclusion[:7], found.conclusion[-8:]) == (True, "8 of 10", "grpo, a.")


def test_a_pair_without_a_condition_is_left_out_with_its_reason(standard, monkeypatch):
    listed = pairs.published_pairs()
    assert all((pair["condition"] in STANDARD.axes) != ("left_out" in pair) for pair in listed)
    mine = [
        listed[0] | {"better": [one, "off"], "worse": [other, "off"]} for one, other in (("tis", "grpo"), ("d", "a"))
    ]
    monkeypatch.setattr(pairs, "published_pairs", lambda: [*mine, listed[15]])
    found = finding("published-pairs", standard)
    assert [row[0] for row in found.tables[0].rows] == ["Agrees", "Reversed"]
    assert (found.met, found.tables[1].rows[0][1]) == (False, "it is a claim about speed")


def test_a_pair_is_judged_on_a_condition_that_the_board_has_not_run(standard, monkeypatch):
    pair = pairs.published_pairs()[0] | {"better": ["tis", "off"], "worse": ["grpo", "off"], "condition": "reuse"}
    monkeypatch.setattr(pairs, "published_pairs", lambda: [pair])
    ends = {"tis": learning(0.9), "grpo": learning(0.9, 0.5)}
    runs = [on_standard(name, seed, "reuse", accuracy=end) for name, end in ends.items() for seed in (1, 2)]
    assert finding("published-pairs", standard, runs).tables[0].rows[0][0] == "Agrees"


def test_a_rounding_error_lasts_while_weights_stay_within_a_step_and_not_beyond(monkeypatch):
    loaded = start_model(compiled=False)
    with torch.no_grad():
        rollout = loaded.model.generate(loaded.weights, "exact", request(), None)
    monkeypatch.setattr(lasting, "CHANGES", (1e-7, 5e-3))
    before, near, far = (each["int8"] for each in lasting.token_errors(loaded, rollout))
    assert abs(lasting.correlation(before, far)) < 0.3 < 0.95 < lasting.correlation(before, near)
