import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import SUITE, trainer

import rlzoo
from rlzoo.files.dumps import write_dump

RHO = torch.tensor([[1.0, 3.0, 0.25, 1.0], [0.5, 2.0, 1.0, 9.0], [8.0, 0.75, 9.0, 9.0]], dtype=torch.float64)
MASK = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0]])
ROLLOUT = torch.full((3, 4), 0.0625, dtype=torch.float64).log()
BY_HAND = {"old_logp": ROLLOUT + (RHO * (1 + 1e-9)).log(), "rollout_logp": ROLLOUT, "mask": MASK}


def saved(tensors, name="dump.pt"):
    if name.endswith(".npz"):
        np.savez(name, **{key: value.numpy() for key, value in tensors.items()})
    else:
        (save_file if name.endswith(".safetensors") else torch.save)(tensors, name)
    return name


def sampled(noise=0.02, temperature=1.0, top_p=1.0, shape=(16, 64), seed=0):
    """Tokens drawn from a sampler whose logits are the learner's plus noise."""
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(*shape, 40, generator=generator) * (1 + 6 * torch.rand(*shape, 1, generator=generator))
    sampler = ((logits + noise * torch.randn(logits.shape, generator=generator)) / temperature).softmax(-1)
    if top_p < 1:
        ranked, order = sampler.sort(descending=True)
        sampler = sampler.scatter(-1, order, ranked * (ranked.cumsum(-1) - ranked < top_p))
        sampler /= sampler.sum(-1, keepdim=True)
    tokens = torch.multinomial(sampler.flatten(0, 1), 1, generator=generator).view(*shape, 1)
    old, rollout = (each.gather(2, tokens)[..., 0] for each in (logits.log_softmax(-1), sampler.log()))
    return {"old_logp": old, "rollout_logp": rollout, "mask": torch.ones(shape, dtype=torch.bool)}


def warnings_of(result):
    return {each["about"]: each["message"] for each in result["warnings"]}


def causes(result):
    return warnings_of(result).keys() & {"shift", "top-p", "temperature", "identical"}


def test_each_correction_has_the_figures_worked_by_hand(cli):
    result = cli.json("inspect", saved(BY_HAND), "--corrections", "geo-mis+tis")
    weights = {
        "tis": [1, 2, 0.25, 1, 0.5, 2, 1, 2, 0.75],
        "icepop": [1, 3, 0, 1, 0.5, 2, 1, 0, 0.75],
        "mis": [0.75] * 4 + [1] * 3 + [0] * 2,
        "geo-mis": [0] * 4 + [1] * 3 + [0] * 2,
        "geo-mis+tis": [0] * 4 + [0.5, 2, 1] + [0] * 2,
    }
    for spec, w in weights.items():
        assert result["corrections"][spec]["masked_fraction"] == pytest.approx(w.count(0) / 9)
        size = sum(w) ** 2 / (9 * sum(each**2 for each in w))
        assert result["corrections"][spec]["effective_sample_size"] == pytest.approx(size)
    assert result["mismatch"] == pytest.approx(np.std([1, 3, 0.25, 1, 0.5, 2, 1, 8, 0.75]))
    by_position = [(row["low"], row["tokens"], row["rho_mean"]) for row in result["by_position"]]
    assert np.allclose(by_position, [(1, 3, 9.5 / 3), (2, 3, 5.75 / 3), (3, 2, 0.625), (4, 1, 1)])
    by_probability = [(row["low"], row["tokens"], row["rho_mean"]) for row in result["by_probability"]]
    assert np.allclose(by_probability, [(0.01, 6, 0.75), (0.1, 2, 2.5), (0.5, 1, 8)])


@pytest.mark.parametrize("file", ["a.pt", "a.npz", "a.safetensors"])
@pytest.mark.parametrize(
    "names",
    [
        ("old_log_probs", "rollout_log_probs", "response_mask"),
        ("old_per_token_logps", "sampling_per_token_logps", "completion_mask"),
        ("OLD_LOGP", "Rollout_Logp", "Mask"),
    ],
)
def test_every_format_and_naming_gives_one_result_whatever_the_padding_holds(cli, file, names):
    dirty = [BY_HAND["old_logp"].where(MASK > 0, math.nan), ROLLOUT.where(MASK > 0, 1.0), MASK.float()]
    other = dict(zip(names, dirty, strict=True)) | {"attention_mask": torch.ones(3, 9)}
    got, wanted = cli.json("inspect", saved(other, file)), cli.json("inspect", saved(BY_HAND))
    assert (got["mismatch"], got["corrections"]) == (wanted["mismatch"], wanted["corrections"])
    assert list(got["keys"].values()) == [name.lower() for name in names]


def test_ragged_rows_are_read_and_a_tools_tokens_are_left_out(cli):
    ragged = {name: [row[:n] for row, n in zip(each, (4, 3, 2), strict=True)] for name, each in BY_HAND.items()}
    with_tool = BY_HAND | {"mask": None, "completion_mask": torch.ones(3, 4), "tool_mask": MASK}
    results = [cli.json("inspect", saved(each))["corrections"] for each in (BY_HAND, ragged, with_tool)]
    assert results[0] == results[1] == results[2]


def test_tokens_without_a_log_prob_are_counted_and_left_out(cli):
    result = cli.json("inspect", saved(BY_HAND | {"rollout_logp": ROLLOUT.where(RHO != 8, math.nan)}))
    assert "1 of 9 tokens" in warnings_of(result)["non-finite"]
    assert result["mismatch"] == pytest.approx(np.std([1, 3, 0.25, 1, 0.5, 2, 1, 0.75]))


def test_a_bound_that_rejects_nearly_everything_comes_with_one_that_does_not(cli):
    dump = saved(sampled(noise=0.4, shape=(40, 64)))
    result = cli.json("inspect", dump)
    (fitted,) = (spec for spec in result["corrections"] if spec.startswith("geo-mis:"))
    assert "nearly everything" in warnings_of(result)["geo-mis"]
    assert fitted in warnings_of(result)["geo-mis"]
    assert 0 < result["corrections"][fitted]["masked_fraction"] <= 0.1
    assert "tis" not in warnings_of(result)
    shown = cli("inspect", dump).out
    assert all(text in shown for text in (fitted, "Position in the response", "Warning: geo-mis would reject"))


def test_weights_that_vanish_without_being_masked_are_warned_of(cli):
    result = cli.json("inspect", saved(sampled(noise=1.0, shape=(8, 600))))
    assert result["corrections"]["mis"]["masked_fraction"] == 0
    assert "mis" in warnings_of(result)


@pytest.mark.parametrize(
    ("cause", "settings"),
    [
        (None, {}),
        (None, {"noise": 0.3}),
        (None, {"noise": 1.0}),
        ("temperature", {"temperature": 0.6}),
        ("temperature", {"temperature": 0.9}),
        ("temperature", {"temperature": 1.3}),
        ("top-p", {"top_p": 0.95}),
        ("top-p", {"top_p": 0.8}),
        ("identical", {"noise": 0}),
    ],
)
def test_false_mismatch_is_told_from_noise(cli, cause, settings):
    for seed in range(2):
        dump = sampled(**settings, seed=seed)
        if cause == "identical":
            dump["rollout_logp"] = dump["old_logp"]
        assert causes(cli.json("inspect", saved(dump))) == {cause} - {None}


@pytest.mark.parametrize(("shift", "side"), [(1, "late"), (-1, "early")])
def test_a_shift_by_one_token_is_found_with_its_direction(cli, shift, side):
    dump = sampled()
    dump["rollout_logp"] = dump["rollout_logp"].roll(shift, 1)
    assert f"one column {side}" in warnings_of(cli.json("inspect", saved(dump)))["shift"]


def test_a_quantized_samplers_mismatch_is_real_and_is_the_engines(cli):
    run = trainer("grpo", "quantized", "rollout.prompts=16")
    mismatch = run.step()["mismatch"]
    write_dump("run/dump.safetensors", *run.logps)
    result = cli.json("inspect", "run/dump.safetensors")
    assert result["mismatch"] == pytest.approx(mismatch)
    assert not causes(result)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rollout_logp": None}, "has no rollout_logp"),
        ({"mask": torch.ones(3, 9)}, "mask is [3, 9]"),
        ({"mask": MASK * 0}, "marks no token"),
        ({"mask": MASK * 7}, "only 0 and 1"),
        ({"mask": "all"}, "array of numbers"),
        ({"old_logp": ROLLOUT.flatten()}, "must be [seq, tok]"),
        ({"old_logp": -ROLLOUT}, "never above 0"),
        ({"old_logp": ROLLOUT.exp()}, "not probabilities"),
        ({"old_logp": ROLLOUT * math.nan}, "no token has a finite"),
        ({"extra": Payload()}, "could run code"),
    ],
)
def test_a_bad_dump_is_refused_with_the_cause(cli, change, message):
    assert message in cli.refusal("inspect", saved(BY_HAND | change))
    assert not os.path.exists("ran")


@pytest.mark.parametrize("name", ["a.pt", "a.npz", "a.safetensors"])
def test_a_cut_file_is_refused(cli, name):
    saved(BY_HAND, name)
    for size in (os.path.getsize(name) // 2, 0):
        os.truncate(name, size)
        assert name in cli.refusal("inspect", name)


def test_other_mistakes_are_refused(cli):
    assert "Name a dump" in cli.refusal("inspect")
    assert "not there" in cli.refusal("inspect", "absent.pt")
    assert "must end in" in cli.refusal("inspect", saved(BY_HAND, "dump.csv"))
    save_file(BY_HAND, "later.safetensors", {"rlzoo_dump": "2"})
    assert "Upgrade rlzoo" in cli.refusal("inspect", "later.safetensors")
    assert "needs more than" in cli.refusal("inspect", saved(BY_HAND), "--corrections", "score-centering")
    assert "not one run's folder" in cli.refusal("inspect", ".")


def test_an_objective_is_weighed_by_its_gradient_under_each_sign_of_the_advantage(cli):
    specs = ("gspo", "gspo+tis", "grpo:anchor=rollout")
    found = cli.json("inspect", saved(BY_HAND), "--corrections", *specs)["corrections"]
    assert (found["gspo"]["mean_weight"], found["gspo"]["masked_fraction"]) == (pytest.approx(1), 0)
    assert found["gspo+tis"] == pytest.approx(found["tis"])
    # The ratio is rho. The clip drops 3, 2 and 8 where A > 0, and 0.25, 0.5 and 0.75 where A < 0.
    wanted = {"mean_weight_positive": 4.5 / 9, "mean_weight_negative": 16 / 9, "masked_fraction": 3 / 9}
    assert {name: found["grpo:anchor=rollout"][name] for name in wanted} == pytest.approx(wanted)


def test_a_run_folder_gives_its_last_steps_mismatch_and_an_older_one_its_single_tokens(cli):
    run = rlzoo.train("grpo", suite=SUITE, out="run", steps=2, set=["rollout.prompts=4", "evaluation.every=0"])
    last, whole = run.metrics.iloc[-1], cli.json("inspect", "run")
    assert (whole["mismatch"], whole["responses"]) == (pytest.approx(last.mismatch, rel=1e-4), 32)
    Path("run/batch.safetensors").unlink()
    older = cli.json("inspect", "run")
    assert (older["faults"], older["mismatch"]) == (["sample"], pytest.approx(last.mismatch, rel=0.01))
