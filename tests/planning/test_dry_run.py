"""What a cluster run settles before it needs Ray, a GPU or any weights."""

import json
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from support import START
from tiny_models import tiny_model

from rlzoo.cluster.architecture import Architecture, parameter_shapes
from rlzoo.cluster.megatron.weights import Position, pieces
from rlzoo.cluster.transfer import buckets
from rlzoo.runs.suite import load_suite

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


def test_the_paper_suite_has_the_papers_values():
    suite = load_suite("paper")
    rollout = suite.rollout
    assert (rollout.prompts, rollout.group_size, rollout.max_tokens, suite.optimiser.updates) == (128, 16, 8192, 4)
    assert (suite.task.data, suite.task.test, suite.evaluation.samples) == ("dapo-math-17k", "aime24", 32)
    assert suite.length_factor == 1


def test_the_paper_suite_fits_32_cards_of_80_gb(cli):
    result = cli.json("bench", "--suite", "paper", "--dry-run")
    gpus = result["tracks"]["native"]
    assert result["parameters"] == pytest.approx(30.5e9, rel=0.002)  # as Qwen publishes it
    assert [(gpu["node"], gpu["gpu"]) for gpu in gpus] == [(node, gpu) for node in range(4) for gpu in range(8)]
    assert gpus[13]["workers"] == ["megatron rank 13", "vllm engine 3"]
    # A stage has 14.50e9 weights in experts and 0.77e9 outside, split 8 and 2 ways at 6 bytes each. Its optimiser
    # takes 12 bytes a weight over 16 ranks, the bucket 0.8 GB and the process 1.5 GB.
    assert gpus[0]["learner_gb"] == pytest.approx(6 * (14.50 / 8 + 0.77 / 2) + 12 * 15.27 / 16 + 2.3, abs=0.1)
    assert max(gpu["peak_gb"] for gpu in gpus) < 80


def test_the_paper_suites_disk_and_host_memory(cli):
    result = cli.json("bench", "--suite", "paper", "--dry-run")
    # Two checkpoints at 12 bytes a weight, and the model at 2.
    assert result["disk_gb"] == pytest.approx(30.53 * 26, abs=1)
    # Each of 8 ranks holds 2.2e9 weights: as they started, as they are, and offloaded with 11.45 GB of optimiser.
    assert result["host_gb"] == pytest.approx(8 * (3 * 4.39 + 11.45) + 16 * 3, abs=2)
    parked = cli.json("bench", "--suite", "paper", "--dry-run", "--set", "vllm.sleep_level=1")["host_gb"]
    assert parked - result["host_gb"] == pytest.approx(2 * 2 * 30.53, abs=1)


def test_separate_gpus(cli):
    words = ("--set", "cluster.sampler_gpus=16", "vllm.memory_share=0.85")
    gpus = cli.json("train", "--suite", "paper", "--dry-run", *words)["tracks"]["native"]
    assert [gpus[15]["workers"], gpus[16]["workers"]] == [["megatron rank 15"], ["vllm engine 0"]]
    assert gpus[15]["sampler_gb"] == gpus[16]["learner_gb"] == 0


@pytest.mark.parametrize(
    ("suite", "changes", "cause"),
    [
        ("paper", "cluster.gpu_memory_gb=40", "of its 40"),
        ("paper", "megatron.recompute=false", "of its 80"),
        ("paper", "vllm.memory_share=0.2", "caches about 0 sequences"),
        ("paper", "megatron.tensor_parallel=8", "does not divide the key-value heads (4)"),
        ("paper", "megatron.expert_parallel=32", "does not divide the GPUs of a pipeline stage (16)"),
        ("paper", "vllm.tensor_parallel=16", "does not divide a node's GPUs (8)"),
        ("paper", "cluster.sampler_gpus=32", "leaves the learner none"),
        ("paper", "engine.learner=embedded", "takes one GPU"),
        ("paper", "model.trainable=*gate*", "trains every weight"),
        ("paper", "rollout.temperature=0.6", "evaluation.probes=0"),
        ("paper", "megatron.tensor_paralel=2", "Did you mean 'tensor_parallel'"),
        ("gpu", "engine.learner=megatron", "not granitemoe"),
        ("gpu", "tracks.native.activations=int8", "no int8 activations"),
        ("gpu", "vllm.options.dtype=half", "cannot set dtype"),
        ("paper", "cluster.offload=false", "of its 80"),
        ("quick", "vllm.tensor_parallel=2", "no effect"),
    ],
)
def test_what_cannot_work_is_refused(cli, suite, changes, cause):
    assert cause in cli.refusal("bench", "--suite", suite, "--dry-run", "--set", changes)


@pytest.mark.parametrize("kind", ["qwen3", "qwen3_moe", "granitemoe", "llama"])
def test_parameter_counts_match_transformers(tmp_path, kind):
    matrices = [each.numel() for each in tiny_model(kind, tmp_path).parameters() if each.dim() > 1]
    assert Architecture.read(tmp_path / "config.json").parameters == sum(matrices)


@pytest.mark.download
def test_the_built_in_sizes_of_granite_are_the_hubs():
    assert (
        Architecture.without_weights(GRANITE).parameters
        == Architecture.read(Path(hf_hub_download(GRANITE, "config.json"))).parameters
    )


def test_a_config_that_megatron_would_get_wrong_is_refused(cli, tmp_path):
    config = json.loads((START / "config.json").read_text()) | {"rope_scaling": {"rope_type": "yarn", "factor": 4}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "its own rope_type" in cli.refusal("bench", "--suite", "paper", "--model", tmp_path, "--dry-run")


def test_buckets_keep_their_order_and_size():
    made = buckets({"a": (2, 2), "b": (3,), "c": (20,), "d": (1,), "e": (7,), "f": (1,)}, 8)
    assert ["".join(name for name, _ in bucket) for bucket in made] == ["ab", "c", "de", "f"]


def test_transformer_engines_parameter_names():
    names = ("self_attention.linear_qkv.layer_norm_weight", "mlp.experts.linear_fc1.weight3")
    parameters = [(f"decoder.layers.0.{name}", torch.zeros(1)) for name in names]
    norm, expert = pieces(parameters, Architecture.without_weights("start"), Position(0, 2, 8, True, True))
    assert {norm.name, expert.name} <= parameter_shapes(START).keys()
    assert (norm.name, expert.place) == ("model.layers.2.input_layernorm.weight", (11,))


def test_the_standard_conditions_are_planned_for_real_engines(cli):
    planned = cli("bench", "grpo", "--suite", "standard-gpu", "--dry-run").out
    assert "Suite standard-gpu: 1 runs" in planned
    words = ("bench", "--suite", "standard-gpu", "--dry-run", "--set", "tracks.engine.rounded=int5")
    assert "cannot add their rounding error" in cli.refusal(*words)


@pytest.mark.parametrize(("name", "gpus"), [("gpu", 1), ("paper", 32), ("ladder-gpu", 1), ("ladder-paper", 32)])
def test_a_suite_for_gpus_fits_them(cli, name, gpus):
    result = cli.json("bench", "--suite", name, "--dry-run", "--tracks", "native")
    assert (result["fits"], len(result["tracks"]["native"])) == (True, gpus)


def test_the_cost_of_one_step_by_hand(cli):
    words = ("--tracks", "native", "--seeds", 1, 2, "--steps", 1, "--set", "evaluation.every=0")
    _, whole = cli.json("bench", "grpo", "--suite", "ladder-gpu", "--dry-run", *words)["gpu_hours"]
    # 256 sequences of 200 + 4,096 tokens. A token's pass is 2 x 1.72e9 operations, and 0.49e9 for attention.
    learning = (1 + 1 / 48 + 4) * 256 * 4296 * 3.93e9 / 78e12
    # The cache holds 119 of them, so there are 3 waves over 3.44 GB of weights. A cached token is 114,688 bytes.
    sampling = (3 * 4096 * 3.44e9 + 256 * 4096 * (200 + 2048) * 114688) / 1.2e12
    assert whole == pytest.approx(2 * (learning + sampling) / 3600, rel=0.01)
