"""The commands, through Ray, in processes of their own."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from statistics import fmean

import psutil
from pairs import SUITE, WARY
from safetensors.torch import load_file, save_file
from tiny_models import tiny_model

from rlzoo.runs.stored import read_metrics, read_record

TWO_NODES = ("cluster.nodes=2", "cluster.sampler_gpus=1")
KINDS = ("seconds", "tokens_per_second", "memory_gb")


def start(*words, **options):
    command = [sys.executable, "-m", "rlzoo", *map(str, words), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process, status=0):
    out, err = process.communicate(timeout=1200)
    assert process.returncode == status, err
    return json.loads(out or "null"), err


def clusters_page(folder):
    finish(start("leaderboard", folder))
    return "".join(path.read_text() for path in folder.glob("pages/track-*.html"))


def wait_for_step(process, folder, step):
    while len(read_metrics(folder)) < step:
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.05)


def own_ray_processes(title):
    """Only descendants of this test's process, which started the cluster."""
    return [each for each in psutil.Process().children(recursive=True) if title in "".join(each.cmdline()[:1])]


def test_bench_on_two_nodes_learns_and_makes_a_leaderboard(two_nodes, tmp_path):
    sizes = ("rollout.prompts=24", "engine.micro_batch_tokens=8192", "evaluation.problems=128", "evaluation.every=30")
    changes = (*TWO_NODES, *sizes, "optimiser.warmup_updates=20", "engine.checkpoint_seconds=60")
    words = ("bench", "grpo", "--suite", SUITE, "--tracks", "native", "--steps", 30, "--out", tmp_path)
    board, _ = finish(start(*words, "--ray-address", two_nodes, "--set", *changes))
    rewards = [line["reward"] for line in read_metrics(tmp_path / "native/grpo/seed-1")]
    assert fmean(rewards[-8:]) > fmean(rewards[:4]) + 0.1
    (row,) = board["tracks"]["native"]
    assert (row["rank"], row["seeds"]) == (1, 1)
    assert read_metrics(tmp_path / "native/grpo/seed-1")[-1]["mismatch"] > 1e-3
    assert "vllm sampler and the megatron learner" in clusters_page(tmp_path)


def test_the_paper_suite_in_miniature(two_nodes, tmp_path):
    sizes = {"hidden_size": 64, "head_dim": 32, "num_key_value_heads": 2, "moe_intermediate_size": 32}
    tiny_model("qwen3_moe", tmp_path / "model", **sizes, norm_topk_prob=True)
    dapo = [
        {"prompt": [{"role": "user", "content": f"What is {n} + 1?"}], "reward_model": {"ground_truth": str(n + 1)}}
        for n in [*range(6)] * 3
    ]
    aime = [{"id": n, "problem": f"Find {n} squared.", "answer": f"{n * n:03}"} for n in range(3)]
    for name, rows in (("dapo.jsonl", dapo), ("aime.jsonl", aime)):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = tomllib.loads(SUITE.read_text())["vllm"]["options"]
    changes = [
        *("rollout.prompts=2", "rollout.group_size=4", "rollout.max_tokens=8", "evaluation.samples=2"),
        *("cluster.nodes=2", "cluster.gpus_per_node=2", "vllm.tensor_parallel=1", "megatron.expert_parallel=2"),
        *("engine.threads=1", f"vllm.options={json.dumps(options)}"),
    ]
    files = ("--model", "model", "--data", "dapo.jsonl", "--test", "aime.jsonl")
    words = ("bench", "gspo", "--suite", "paper", *files, "--seeds", 1, "--steps", 2, "--out", "out")
    board, told = finish(start(*words, "--ray-address", two_nodes, "--set", *changes, cwd=tmp_path))
    assert "18 rows, 6 distinct problems" in told
    run = tmp_path / "out/native/gspo/seed-1"
    # A random model gets nothing right, so its accuracy says nothing. What it was asked and graded against does.
    tested = [
        each for each in map(json.loads, (run / "samples.jsonl").read_text().splitlines()) if each["split"] == "test"
    ]
    assert {(each["step"], int(each["answer"])) for each in tested} == {(s, n * n) for s in (0, 2) for n in range(3)}
    assert all(f"Find {int(each['answer']) ** 0.5:g} squared." in each["prompt"] for each in tested)
    last = read_metrics(run)[-1]
    assert min(last[f"{kind}/{phase}"] for kind in KINDS for phase in ("sampling", "updating", "evaluating")) > 0
    assert "steps=2" in board["about"]["native"]["modified"]
    page = clusters_page(tmp_path / "out")
    assert "Accuracy is on aime.jsonl in place of AIME24" in page
    assert "Suite paper, version 2, modified" in page
    assert (run / "model/tokenizer.json").exists()


def test_a_killed_worker_is_named_and_the_run_resumes_to_the_same_figures(two_nodes, tmp_path):
    """With an algorithm that remembers, and a lag that lets sampling run beside the updates."""

    def train(name, *changes):
        words = ("train", WARY, "--suite", SUITE, "--steps", 8, "--out", tmp_path / name, "--ray-address", two_nodes)
        return start(
            *words, "--set", "cluster.gpus_per_node=2", "cluster.sampler_gpus=1", "tracks.exact.lag=1", *changes
        )

    def kill_a_worker_at(process, step):
        wait_for_step(process, tmp_path / "broken", step)
        max(own_ray_processes("ray::Host"), key=lambda each: each.memory_info().rss).kill()

    finish(train("whole"))
    stopping = train("broken", "cluster.restarts=0")
    kill_a_worker_at(stopping, 2)
    _, told = finish(stopping, status=1)
    assert re.search(r" on node 0 \(.+\) died", told)
    assert "Traceback" not in told
    assert read_record(tmp_path / "broken").status == "failed"

    resuming = train("broken")
    kill_a_worker_at(resuming, len(read_metrics(tmp_path / "broken")) + 2)
    result, told = finish(resuming)
    assert (result["status"], told.count("Resuming from the last checkpoint")) == ("finished", 1)
    lines = read_metrics(tmp_path / "whole")
    assert read_metrics(tmp_path / "broken") == lines
    assert lines[-1]["rate_scale"] < lines[-1]["state/scale"] < lines[1]["state/scale"] < 1
    assert lines[0]["mismatch"] < 1e-4 < lines[-1]["mismatch"]
    assert [len(list(side.iterdir())) for side in (tmp_path / "broken/checkpoint-shards").iterdir()] == [1, 1]


def test_embedded_runs_spread_over_nodes_and_outlive_a_killed_process(two_nodes, tmp_path):
    small = (
        "--suite",
        Path(SUITE).parents[1] / "small.toml",
        "--steps",
        40,
        "--seeds",
        1,
        2,
        "--set",
        "rollout.prompts=4",
        "engine.checkpoint_seconds=0",
    )
    spread = start("bench", "grpo", *small, "--out", "spread", "--ray-address", two_nodes, cwd=tmp_path)
    nodes = {}
    while len(nodes) < 2:
        assert spread.poll() is None, spread.communicate()[1]
        nodes |= {each.ppid(): each for each in own_ray_processes("ray::_run")}
        time.sleep(0.05)
    wait_for_step(spread, tmp_path / "spread/quantized/grpo/seed-1", 3)
    for each in own_ray_processes("ray::_run"):
        each.kill()
    assert finish(spread)[0] == finish(start("bench", "grpo", *small, "--out", "here", cwd=tmp_path))[0]


def test_a_cluster_that_is_too_small_is_refused_at_once(two_nodes, tmp_path):
    words = ("bench", "--suite", SUITE, "--out", tmp_path, "--ray-address", two_nodes, "--set", "cluster.nodes=3")
    assert "takes 3 x 1 GPUs, but the nodes here have [2, 2]" in finish(start(*words), status=2)[1]


def test_our_own_cluster_keeps_to_loopback_and_ends_with_the_command(tmp_path):
    loud = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "GLOO_", "VLLM_HOST"))}
    changes = ("engine.device=cpu", "engine.sampler=embedded", "cluster.gpus_per_node=2", "cluster.sampler_gpus=1")
    process = start("train", "--suite", SUITE, "--steps", 500, "--out", tmp_path, "--set", *changes, env=loud)
    try:
        wait_for_step(process, tmp_path, 1)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        ends = [end for each in family for link in each.net_connections() for end in (link.laddr, link.raddr) if end]
        assert {end.ip.removeprefix("::ffff:") for end in ends} == {"127.0.0.1"}
        head = next(each for each in family if each.name() == "gcs_server").environ()
        assert (head["RAY_USAGE_STATS_ENABLED"], head["RAY_USAGE_STATS_REPORT_URL"]) == ("0", "disabled")
        assert head["RAY_AUTH_MODE"] == "token"
        assert (Path(head["HOME"]) / "ray_bootstrap_config.yaml").read_text().strip() == "{}"
    finally:
        process.send_signal(signal.SIGTERM)
    finish(process, status=130)
    assert read_record(tmp_path).status == "interrupted"
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(family, timeout=30)[1])


def test_countdown_runs_to_its_table(two_nodes, tmp_path):
    """Like Qwen3-0.6B, the model ties its head and stores it too, which makes vLLM untie it and tie it again."""
    sizes = {"head_dim": 32, "num_attention_heads": 2, "hidden_size": 64, "tie_word_embeddings": True}
    tiny_model("qwen3", tmp_path / "model", **sizes)
    weights = load_file(stored := tmp_path / "model/model.safetensors")
    save_file(weights | {"lm_head.weight": weights["model.embed_tokens.weight"].clone()}, stored, {"format": "pt"})
    (suite := tmp_path / "small.toml").write_text(
        'extends = "countdown"\n[vllm.options]' + SUITE.read_text().split("[vllm.options]")[1].split("\n\n")[0]
    )
    small = ("rollout.prompts=2", "rollout.max_tokens=8", "evaluation.problems=2", "engine.threads=1")
    # Random weights solve nothing, so weight decay is what moves them, and the sampler must keep up.
    small += ("optimiser.weight_decay=1", "engine.micro_batch_tokens=2048")
    chosen = ("--suite", suite, "--model", tmp_path / "model", "--tracks", "fp8-weights", "--seeds", 1)
    words = ("bench", "score-centering", *chosen, "--out", tmp_path / "out", "--ray-address", two_nodes)
    board, _ = finish(start(*words, "--set", *small))
    beside = {row["algorithm"]: (row["accuracy"], row["published_accuracy"]) for row in board["beside_published"]}
    assert beside == {"score-centering": (0, 0.464)}
    metrics = read_metrics(tmp_path / "out/fp8-weights/score-centering/seed-1")
    assert len(metrics) == 40
    assert metrics[-1]["k3_kl"] < metrics[0]["k3_kl"]
    assert metrics[-1]["entropy"] > metrics[0]["entropy"]
