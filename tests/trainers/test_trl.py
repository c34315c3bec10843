import os
import subprocess
import sys
import warnings
from contextlib import nullcontext
from dataclasses import replace
from statistics import fmean
from types import SimpleNamespace
from unittest.mock import patch

import in_trl
import pytest
import torch
from advised import advised
from in_trl import LIMIT, build, gradients, logged, scripted, watched
from recipes import block
from support import assert_near
from tiny_models import tiny_model
from transformers import TrainerControl, TrainerState
from trl import GRPOConfig
from trl.generation.vllm_generation import extract_logprobs

import rlzoo
from rlzoo import UserError
from rlzoo.files.dumps import read_dump
from rlzoo.integrations.trl import Watch
from rlzoo.integrations.trl.settings import hosted_config
from rlzoo.objective.sources import installed

RAW = {"scale_rewards": "none"}
CAUTIOUS = """
import rlzoo

class Cautious(rlzoo.RatioObjective):
    needs_entropy = True

    def surrogate(self, batch):
        return self.ratio(batch) * batch.advantage + 0.1 * batch.entropy

    def initial_state(self):
        return {"scale": 1.0, "seen": []}

    def next_state(self, state, metrics):
        seen = [metrics[key] for key in ("step", "reward", "mismatch", "entropy", "grad_norm", "length")]
        return {"scale": state["scale"] / 2, "seen": [*state["seen"], seen]}

    def rate_scale(self, batch):
        return batch.state["scale"] / batch.step
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_model("qwen3", folder)
    return folder


@pytest.mark.parametrize(
    ("spec", "theirs"),
    [
        ("grpo:advantage=centered", {"loss_type": "grpo", **RAW}),
        ("grpo:advantage=batch_std,dual_clip=1.3", {"loss_type": "grpo", "scale_rewards": "batch", "delta": 1.3}),
        ("grpo:advantage=centered,kl_beta=0.5,kl_ratio_weighted=true", {"loss_type": "grpo", "beta": 0.5, **RAW}),
        ("dr-grpo", {"loss_type": "dr_grpo", **RAW}),
        ("dapo:advantage=centered,dynamic_sampling=false,factor=0", {"epsilon_high": 0.28, **RAW}),
        (
            "dapo:advantage=centered,dynamic_sampling=false,factor=0,overlong_filter=true",
            {"epsilon_high": 0.28, "mask_truncated_completions": True, **RAW},
        ),
        ("cispo:advantage=centered,w_high=1.1", {"loss_type": "cispo", "epsilon_high": 1.1, **RAW}),
        ("sapo:advantage=centered", {"loss_type": "sapo", **RAW}),
        ("vespo:advantage=centered", {"loss_type": "vespo", **RAW}),
        (
            "gspo:advantage=centered,eps_low=0.1,eps_high=0.1",
            {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.1, **RAW},
        ),
        ("opsm:advantage=centered,opsm_delta=0.05", {"loss_type": "grpo", "off_policy_mask_threshold": 0.05, **RAW}),
    ],
)
@pytest.mark.parametrize(
    "schedule", [{}, {"steps_per_generation": 4, "num_iterations": 1}], ids=["reused", "two updates"]
)
def test_gradients_equal_trls_under_accumulation(model, spec, theirs, schedule):
    if "overlong" in spec and schedule:
        schedule = {"num_iterations": 1}  # TRL shuffles by length, which its own filter sets to 0
    ours, wanted = gradients(build(model, spec, **schedule)), gradients(build(model, **theirs, **schedule))
    for update in range(2):
        assert_near(ours[update], wanted[update], 2e-5)


def test_the_default_advantages_differ_from_trls_by_the_epsilon_alone_and_the_routers_loss_is_off(tmp_path):
    tiny_model("qwen3_moe", tmp_path)
    shared = {"num_iterations": 1, "max_steps": 1}
    ours = gradients(build(tmp_path, "grpo", **shared))
    assert_near(ours, gradients(build(tmp_path, loss_type="grpo", router_aux_loss_coef=0.0, **shared)), 3e-4)
    assert not build(tmp_path, "grpo", router_aux_loss_coef=GRPOConfig.router_aux_loss_coef).aux_loss_enabled
    for changed, cause in (
        ({"router_aux_loss_coef": 1.0}, "a loss that the spec lacks"),
        ({"top_p": 0.5}, "hides what"),
    ):
        with pytest.raises(rlzoo.UserError, match=cause):
            build(tmp_path, "tis", rollout=None, **changed)


def as_if_from_vllm(trainer):
    """TRL applies its importance weight only where vLLM sampled."""
    own_loss = trainer._compute_loss

    def compute_loss(model, inputs):
        trainer.use_vllm = True
        loss, trainer.use_vllm = own_loss(model, inputs), False
        return loss

    trainer._compute_loss = compute_loss
    return trainer


@pytest.mark.parametrize("spec", advised("trl", True))
def test_advised_arguments_give_the_specs_gradient_in_trls_own_trainer(model, spec):
    advice = advised("trl", True)[spec]
    pasted = eval(f"dict({advice['paste']})")
    assert pasted == advice["config"]
    # TRL adds 1e-4 to a group's standard deviation, where we add 1e-6.
    assert_near(gradients(as_if_from_vllm(build(model, **pasted))), gradients(build(model, spec)), 5e-4)


def test_trl_is_advised_its_own_settings_for_the_usual_remedies_but_not_for_a_token_weight_on_gspo():
    assert advised("trl", True).keys() >= {"grpo", "tis", "icepop", "mis", "gspo", "cispo", "sapo", "dr-grpo"}
    assert "gspo+tis" in advised("trl", False)


@pytest.mark.parametrize("spec", advised("trl", False))
def test_an_advised_plug_in_accepts_trls_defaults(spec):
    def trainer(model, reward_funcs, args, train_dataset, algorithm):
        return hosted_config(rlzoo.algorithm(algorithm), args)

    names = dict.fromkeys(("model", "reward_funcs", "train_dataset")) | {
        "args": GRPOConfig(use_cpu=True, use_vllm=not rlzoo.algorithm(spec).needs_top_logprobs)
    }
    assert f"algorithm={spec!r}" in advised("trl", False)[spec]["paste"]
    with patch("rlzoo.integrations.trl.ZooTrainer", trainer), warnings.catch_warnings(action="ignore"):
        exec(advised("trl", False)[spec]["paste"], names)
    assert names["trainer"].router_aux_loss_coef == 0


@pytest.mark.parametrize(
    ("spec", "mode", "low", "high"),
    [
        ("tis", "token_truncate", None, 2.0),
        ("icepop", "token_mask", 0.5, 5.0),
        ("mis", "sequence_mask", None, 2.0),
        ("tis:is_level=sequence", "sequence_truncate", None, 2.0),
    ],
)
def test_corrections_equal_trls_for_vllm(model, spec, mode, low, high):
    def with_a_gap(prompts, trainer):
        out = scripted(prompts, trainer)
        out["logprobs"][1][0] = None  # as vLLM marks a token that it could not score
        return out

    named = {"mode": mode, "clip_min": low, "clip_max": high}
    config = {f"vllm_importance_sampling_{name}": value for name, value in named.items()}
    theirs = as_if_from_vllm(build(model, rollout=with_a_gap, loss_type="grpo", **RAW, **config))
    ours = build(model, f"{spec}{',' if ':' in spec else ':'}advantage=centered", rollout=with_a_gap)
    assert_near(gradients(ours), gradients(theirs), 2e-5)


@pytest.mark.parametrize("name", sorted(set(installed()) - {"dapo", "score-centering", "sc-kl-mask", "sc-kl-penalty"}))
def test_every_algorithm_trains_and_accumulation_changes_nothing(model, name):
    # At r = 1, rounding picks the sign of the gradient of KL-Cov's |log r|.
    name += ":anchor=rollout" if name == "kl-cov" else ""
    name += ":max_kl=1" if name == "flash-reinforce" else ""
    whole = build(model, name, per_device_train_batch_size=8, gradient_accumulation_steps=1)
    split = build(model, name, per_device_train_batch_size=2, gradient_accumulation_steps=4)
    if name == "geo-mis":  # its band is far narrower than this sampler's noise
        assert not gradients(split).any()
    else:
        assert_near(gradients(split), gradients(whole), 1e-4)


def test_two_ranks_give_the_gradients_and_figures_of_one(model):
    specs = ["reinforce-pp+ess-rate", "m2po", "gspo+tis"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([sys.executable, in_trl.__file__, model, rank, *specs], env=environment) for rank in "01"]
    try:
        wanted = [watched(model, spec, per_device_train_batch_size=8) for spec in specs]
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for rank in "01":
        for (got, figures), (alone, same) in zip(torch.load(model / f"rank-{rank}.pt"), wanted, strict=True):
            assert_near(got, alone, 1e-4)
            assert figures == pytest.approx(same, rel=1e-4)


def test_the_advantages_are_the_algorithms_and_skip_an_unscored_response(model):
    def rewards(completions, **_):
        return [1.0, 0.0, 0.0, None, 1.0, 1.0, 0.0, 0.0]

    def of_length(prompts, trainer):
        ids = [[5] * length for length in (4, 4, LIMIT, 4, 4, 4, 4, 7)]
        return {"prompt_ids": [[3]] * 8, "completion_ids": ids, "logprobs": [[-5.0] * len(each) for each in ids]}

    trainer = build(model, "dapo:dynamic_sampling=false,buffer=2,advantage=centered", of_length, rewards)
    got = trainer._generate_and_score_completions([{"prompt": "1"}] * 8)["advantages"]
    # The shaped rewards are 1, 0, -1 and 1, 1, 0, -0.5.
    assert got.tolist() == list(trainer._logs["advantages"]) == [1, 0, -1, 0, 0.625, 0.625, -0.375, -0.875]


def test_entropy_carries_trls_gradient(model, tmp_path):
    (tmp_path / "cautious.py").write_text(CAUTIOUS)
    whole = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1, "max_steps": 1}
    ours = build(model, f"{tmp_path}/cautious.py:advantage=centered,aggregation=token-mean", **whole)
    assert_near(gradients(ours), gradients(build(model, entropy_coef=0.1, **RAW, **whole)), 2e-5)


def test_state_sets_the_rate_and_resumes(model, tmp_path):
    (spec := tmp_path / "cautious.py").write_text(CAUTIOUS)
    config = {"max_steps": 6, "save_strategy": "steps", "save_steps": 2, "output_dir": str(tmp_path)}
    unbroken, resumed = build(model, spec, **config), build(model, spec, **config)
    unbroken.add_callback(Watch(unbroken))
    unbroken.train()
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    assert unbroken.recorder.rates == pytest.approx([0.05 * scale for scale in (1, 1, 1 / 4, 1 / 4, 1 / 12, 1 / 12)])
    assert resumed.recorder.rates == unbroken.recorder.rates[2:]
    assert logged(unbroken, "rlzoo/state/scale") == [1, 1, 0.5, 0.5, 0.25, 0.25]
    assert_near(torch.stack(resumed.recorder.gradients), torch.stack(unbroken.recorder.gradients[2:]))
    first = [logged(unbroken, key)[0] for key in ("reward", "rlzoo/mismatch", "completions/mean_length")]
    means = [fmean(logged(unbroken, key)[:2]) for key in ("entropy", "grad_norm")]
    seen = resumed.state.stateful_callbacks["rlzoo"]["state"]["seen"]
    assert seen[0] == pytest.approx([1, *first[:2], *means, first[2]])
    assert [line[0] for line in seen] == [1, 2, 3]


def test_a_tiny_model_learns_through_generate_and_leaves_a_dump(model, tmp_path, cli, capsys):
    def low_tokens(completion_ids, **_):
        return [fmean(each < 130 for each in ids) for ids in completion_ids]

    config = {"optim": "adamw_torch", "learning_rate": 0.01, "max_steps": 20, "num_iterations": 1, "temperature": 0.7}
    trainer = build(model, "gspo+tis", None, low_tokens, per_device_train_batch_size=8, **config)
    trainer.add_callback(Watch(trainer, dump=tmp_path / "dump.safetensors"))
    trainer.train()
    rewards, mismatch = logged(trainer, "reward"), logged(trainer, "rlzoo/mismatch")
    assert fmean(rewards[-3:]) > fmean(rewards[:3]) + 0.2
    # In fp32, the log-probs kept from `generate` differ from the learner's by rounding alone.
    assert 0 < max(mismatch) < 1e-4
    capsys.readouterr()
    assert cli.json("inspect", tmp_path / "dump.safetensors")["mismatch"] == pytest.approx(mismatch[-1])
    assert "eval_rlzoo/is_truncated_fraction" in trainer.evaluate()


def test_watching_trls_own_trainer_measures_and_changes_nothing(model, tmp_path):
    plain, trainer = (build(model, num_iterations=1) for _ in range(2))
    trainer.add_callback(Watch(trainer, dump=tmp_path / "dump.safetensors"))
    assert gradients(trainer).equal(gradients(plain))
    dump = read_dump(tmp_path / "dump.safetensors")
    gaps = (dump.old_logp - dump.rollout_logp)[dump.mask]
    assert 0.35 < gaps.std() < 0.65  # the scripted sampler's noise
    assert logged(trainer, "rlzoo/mismatch")[-1] == pytest.approx(float(gaps.exp().std(correction=0)))


def test_a_warning_stops_the_run_with_a_checkpoint(model, tmp_path, caplog):
    def drifting(prompts, trainer):
        out = scripted(prompts, trainer)
        spread = 0.01 * 1.3 ** max(0, trainer.state.global_step - 25)
        # The weights stand still, and these are the learner's log-probs plus a growing noise.
        for index, (asked, ids) in enumerate(zip(out["prompt_ids"], out["completion_ids"], strict=True)):
            logits = trainer.model(torch.tensor([asked + ids])).logits[0, len(asked) - 1 : -1]
            out["logprobs"][index] = (
                logits.log_softmax(-1)[range(len(ids)), ids] + spread * torch.randn(len(ids))
            ).tolist()
        return out

    config = {"max_steps": 60, "num_iterations": 1, "learning_rate": 0, "output_dir": str(tmp_path)}
    trainer = build(model, "tis", drifting, **config)
    trainer.add_callback(watch := Watch(trainer, stop=True))
    trainer.train()
    assert 25 < trainer.state.global_step < 60
    assert "mismatch rose" in watch.warnings[0]
    assert watch.warnings[0] in caplog.text
    assert (tmp_path / f"checkpoint-{trainer.state.global_step}" / "model.safetensors").exists()


def test_by_default_a_warning_is_given_once_and_the_run_goes_on(model):
    watch, control = Watch(build(model)), TrainerControl()
    for step, norm in enumerate((1.0, torch.nan, torch.nan), 1):
        watch.on_log(None, TrainerState(global_step=step), control, {"grad_norm": norm})
    assert watch.warnings == ["Step 2: grad_norm is nan."]
    assert not control.should_training_stop


@pytest.mark.parametrize(
    ("spec", "config", "message"),
    [
        ("score-centering", {}, "likeliest tokens"),
        ("dapo", {}, "dynamic_sampling=false"),
        ("grpo", {"epsilon_high": 0.28}, "use eps_high in the spec"),
        ("grpo", {"beta": 0.1}, "use kl_beta"),
        ("grpo", {"scale_rewards": "none"}, "use advantage"),
        ("grpo", {"steps_per_generation": 1, "num_iterations": 1}, "span two generations"),
        ("tis", {"rollout": lambda *given: scripted(*given) | {"logprobs": None}}, "the sampler's log-probs"),
    ],
)
def test_what_cannot_be_honoured_is_refused(model, spec, config, message):
    with pytest.raises(UserError, match=message):
        build(model, spec, **config).train()


def test_every_reason_is_given_before_anything_is_sampled():
    config = {"use_vllm": True, "vllm_mode": "colocate", "top_k": 50, "beta": 0.1}
    with pytest.raises(UserError) as refusal:
        hosted_config(rlzoo.algorithm("score-centering"), GRPOConfig(use_cpu=True, **config), {"tools": [print]})
    assert all(text in str(refusal.value) for text in ("under tools", "whole distribution", "top_k=20", "kl_beta"))
    with pytest.raises(UserError, match="sampler's log-probs"):
        hosted_config(rlzoo.algorithm("tis"), GRPOConfig(use_cpu=True, generation_kwargs={"num_beams": 2}))


@pytest.mark.parametrize(("spec", "asked"), [("gspo+tis", True), ("gspo", False)])
def test_vllm_returns_its_kept_sets_whenever_the_sampler_is_read(spec, asked):
    config = GRPOConfig(use_cpu=True, use_vllm=True, top_p=0.9, vllm_importance_sampling_correction=False)
    with pytest.warns(UserWarning, match="top_k=512") if asked else nullcontext():
        hosted = hosted_config(rlzoo.algorithm(spec), config)
    assert (hosted.vllm_importance_sampling_correction, hosted.top_k) == (asked, 512 * asked)
    assert not config.vllm_importance_sampling_correction


def test_the_recipe_runs_on_trls_defaults(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Only the device, the sizes and the logging are set.
    args = GRPOConfig(use_cpu=True, bf16=False, max_steps=1, logging_steps=1, max_completion_length=4)
    given = {"model": str(model), "reward_funcs": in_trl.reward, "args": args}
    exec(block("TRL", "python"), given := given | {"train_dataset": build(model).train_dataset})
    assert logged(given["trainer"], "grad_norm")[0] > 0
    assert read_dump(tmp_path / "batch.safetensors").mask.any()


def by_hand(completions, logprobs=None, **more):
    sampled = logprobs or [[-5.5] * len(each) for each in completions]
    return lambda prompts, trainer: {"prompt_ids": [[3]] * 8, "completion_ids": completions, "logprobs": sampled} | more


def test_a_tools_tokens_do_not_weigh_in_the_advantages(model):
    plain = [[5, 6, 7, 1]] * 8
    with_tool = by_hand([*plain[1:], [5, 6, 8, 8, 8, 8, 7, 1]], env_mask=[[1] * 4] * 7 + [[1, 1, 0, 0, 0, 0, 1, 1]])
    trainer = build(model, "reinforce-pp", with_tool, lambda **_: [1.0, 0.0] * 4)
    got = trainer._generate_and_score_completions([{"prompt": "1"}] * 8)["advantages"]
    assert got.tolist() == pytest.approx([(31 / 32) ** 0.5, -((31 / 32) ** 0.5)] * 4)


@pytest.mark.parametrize("value", [-9999.0, -torch.inf, 0.0])
def test_a_placeholder_is_left_out_and_counted(model, value):
    def spoilt(prompts, trainer):
        out = scripted(prompts, trainer)
        out["logprobs"][1][0] = value
        return out

    def masked(prompts, trainer):
        out = scripted(prompts, trainer)
        mask = [[1] * len(ids) for ids in out["completion_ids"]]
        mask[1][0] = 0
        return out | {"env_mask": mask}

    (got, figures), (wanted, same) = (watched(model, "tis", rollout=each) for each in (spoilt, masked))
    assert_near(got, wanted, 1e-5)
    assert figures[0] == pytest.approx(same[0])
    trainer = build(model, None, spoilt, max_steps=1)
    trainer.add_callback(Watch(trainer))
    trainer.train()
    assert logged(trainer, "rlzoo/unscored_tokens") == [1]


class StandInVllm:
    """Samples from the model's logits plus a fixed error, and answers through TRL's own reader of vLLM's outputs."""

    def __init__(self, model):
        self.logprobs, self._model = 0, model

    def sync_weights(self):
        pass

    @staticmethod
    def distribution(logits):
        return (logits + torch.arange(logits.shape[-1]).sin()).log_softmax(-1)

    @torch.no_grad()
    def generate(self, prompts, **_):
        outputs = []
        for row, prompt in enumerate(prompts):
            ids, listed = [], []
            for _ in range(2 + row % 5):
                logp = self.distribution(self._model(torch.tensor([prompt + ids])).logits[0, -1])
                ids.append(int(logp.exp().multinomial(1)))
                ranks = {
                    each: int((logp > logp[each]).sum()) for each in (ids[-1], *logp.topk(self.logprobs)[1].tolist())
                }
                listed.append(
                    {each: SimpleNamespace(rank=rank, logprob=logp[each].item()) for each, rank in ranks.items()}
                )
            outputs.append(SimpleNamespace(outputs=[SimpleNamespace(token_ids=ids, logprobs=listed)]))
        return prompts, [each.outputs[0].token_ids for each in outputs], *extract_logprobs(outputs), None


@pytest.mark.parametrize("sampler", ["generate", "vllm"])
@pytest.mark.parametrize("spec", ["score-centering", "score-centering+tis", "sc-kl-mask:max_kl=0.1"])
def test_score_centering_has_the_gradient_that_the_models_own_logits_give(model, spec, sampler):
    algorithm = rlzoo.algorithm(spec, top_k=40)
    trainer, seen = build(model, algorithm, None, num_iterations=1, max_steps=1), []
    if sampler == "vllm":
        trainer.use_vllm, trainer._last_loaded_step, trainer.vllm_generation = True, 0, StandInVllm(trainer.model)
    generate = trainer._generate_and_score_completions
    trainer._generate_and_score_completions = lambda inputs: seen.append(generate(inputs)) or seen[0]
    got, (out,), start = gradients(trainer)[0], seen, build(model).model

    ids, mask = out["completion_ids"], out["completion_mask"]
    given = torch.cat([out["prompt_ids"], ids], 1), torch.cat([out["prompt_mask"], mask], 1)
    learner = start(*given).logits[:, -ids.shape[1] - 1 : -1].log_softmax(-1)
    drawing = StandInVllm.distribution(learner.detach()) if sampler == "vllm" else learner.detach()
    logp, rollout_logp = (each.gather(2, ids[..., None])[..., 0] for each in (learner, drawing))
    top_logp, top_ids = drawing.topk(40)
    batch = rlzoo.Batch(logp, logp, rollout_logp, mask, out["advantages"], rollout_top_logp=top_logp)
    algorithm.loss(replace(batch, top_logp=learner.gather(2, top_ids))).loss.backward()
    assert_near(got, torch.cat([each.grad.flatten() for each in start.parameters()]), 1e-4)
