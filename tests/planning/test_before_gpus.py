"""What would go wrong only on GPUs or across machines, as far as a CPU and stand-ins can show it."""

import os
import pickle
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from support import ROOT, START, start_model

from rlzoo.cluster import connection, node
from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.checksums import SyncFault, checksums, require_equal
from rlzoo.cluster.host import Host
from rlzoo.cluster.host_memory import Parked
from rlzoo.cluster.megatron import sums
from rlzoo.cluster.megatron.metadata import SafeReader
from rlzoo.cluster.megatron.parcels import Parcel
from rlzoo.cluster.shards import Shards, remove_unnamed
from rlzoo.cluster.transfer import shareable_memory
from rlzoo.cluster.vllm.arguments import engine_arguments
from rlzoo.engine.cluster_settings import MegatronSettings
from rlzoo.engine.models.rollout import Rollout
from rlzoo.errors import UserError
from rlzoo.files.tensors import save_tensors
from rlzoo.runs.suite import load_suite


def arguments(suite, *changes):
    settings = load_suite(suite, changes).run_settings("native", 0)
    return engine_arguments(START, settings, Architecture.without_weights(settings.model.source))


def test_vllm_schedules_nothing_ahead_while_it_records_routes():
    assert arguments("gpu")["async_scheduling"] is False
    assert arguments("paper", "engine.replay=r3")["async_scheduling"] is False
    assert "async_scheduling" not in arguments("paper")
    with pytest.raises(UserError, match="cannot set async_scheduling"):
        arguments("gpu", "vllm.options.async_scheduling=true")


def test_vllm_has_room_for_longer_evaluations():
    assert arguments("paper", "evaluation.max_tokens=16384")["max_model_len"] == 1024 + 16384 + 1


def test_fp8_is_scaled_by_row_and_refused_on_an_a100(monkeypatch):
    from rlzoo.cluster.vllm.sampler import VllmSampler

    changes = ("tracks.native.weights=fp8", "tracks.native.activations=fp8")
    assert arguments("gpu", *changes)["quantization"] == "fp8_per_channel"
    monkeypatch.setattr(os, "environ", dict(os.environ))
    for name, value in {"device_count": 1, "get_device_name": "A100", "get_device_capability": (8, 0)}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    with pytest.raises(UserError, match=r"A100 has compute capability 8\.0"):
        VllmSampler(START, load_suite("gpu", changes).run_settings("native", 0))
    assert node.fp8_fault("L40", (8, 9)) is None


@pytest.mark.parametrize(
    ("built_for", "driver", "told"),
    [("13.0", "535.104.05", "535.104.05, but .* needs 580"), ("13.0", "580.65", "nvidia-smi"), (None, None, "without")],
)
def test_a_worker_that_holds_a_gpu_never_falls_back_to_the_cpu(monkeypatch, built_for, driver, told):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setattr(node, "driver", lambda: driver)
    with pytest.raises(UserError, match=told):
        Host().start({"CUDA_VISIBLE_DEVICES": "3"}, [], "builtins:list")
    Host().start({"CUDA_VISIBLE_DEVICES": ""}, [], "builtins:list")


def test_gpus_are_taken_in_the_nodes_order():
    assert node.in_mask_order([10, 2, 0], None) == ["0", "2", "10"]
    assert node.in_mask_order(["GPU-a", "GPU-c"], ["GPU-c", "GPU-b", "GPU-a"]) == ["GPU-c", "GPU-a"]


def test_the_commands_network_settings_reach_the_workers(monkeypatch):
    for name in ("NCCL_IB_HCA", "GLOO_SOCKET_IFNAME", "WANDB_API_KEY"):
        monkeypatch.setenv(name, "x")
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    assert {name for name, value in connection.inherited().items() if value == "x"} == {
        "NCCL_IB_HCA",
        "GLOO_SOCKET_IFNAME",
    }


@pytest.mark.parametrize("raised", [PermissionError, ConnectionError])
def test_a_missing_token_is_named(monkeypatch, raised):
    def refuse(*_, **__):
        raise raised("refused")

    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    ray = SimpleNamespace(init=refuse, exceptions=SimpleNamespace(AuthenticationError=PermissionError))
    with pytest.raises(UserError, match="Export RAY_AUTH_MODE=token"):
        connection._join(ray, "head:6379")


@pytest.mark.parametrize("nodes_arrive", [True, False])
def test_the_slurm_script_shares_one_token_and_gives_up_on_absent_nodes(tmp_path, nodes_arrive):
    """Every program that it starts is a stand-in, which writes down what it was given."""
    (script,) = re.findall(r"```sh\n(#!/bin/bash.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL)
    (programs := tmp_path / ".venv-gpu/bin").mkdir(parents=True)
    (programs / "activate").write_text(f"PATH={programs}")
    bodies = dict.fromkeys(("ray", "srun", "rlzoo", "sleep"), "") | {"hostname": "echo head"}
    bodies["python"] = f'case "$2" in *secrets*) echo "t$$";; *) exit {int(not nodes_arrive)};; esac'
    for name, body in bodies.items():
        noted = f'echo "{name} $1 $RAY_AUTH_MODE $RAY_AUTH_TOKEN" >> {tmp_path}/calls'
        (programs / name).write_text(f"#!/bin/sh\n{noted}\n{body}\n")
        (programs / name).chmod(0o755)
    given = {"PATH": str(programs), "SLURM_JOB_NUM_NODES": "4"}
    ended = subprocess.run([shutil.which("bash"), "-c", script + "wait"], cwd=tmp_path, env=given, capture_output=True)
    calls = [line.split() for line in (tmp_path / "calls").read_text().splitlines()]
    ((mode, token),) = {tuple(call[2:]) for call in calls if call[0] in ("ray", "srun", "rlzoo")}
    assert (mode, token[0], ended.returncode == 0) == ("token", "t", nodes_arrive)
    assert [call[1] for call in calls if call[0] == "rlzoo"] == ["preflight", "bench"] * nodes_arrive


def test_the_experts_outputs_add_up_in_fp32_whatever_their_order():
    torch.manual_seed(0)
    rows, owners, shuffle = torch.randn(400, 16).bfloat16(), torch.arange(50).repeat(8), torch.randperm(400)
    exact = torch.zeros(50, 16).double().index_add(0, owners, rows.double()).bfloat16()
    assert torch.equal(sums.unpermute(rows, owners, torch.Size([50, 16])), exact)
    assert torch.equal(sums.unpermute(rows[shuffle], owners[shuffle], torch.Size([50, 16])), exact)
    assert not torch.equal(sum(rows.split(50)), exact)

    tokens = torch.randn(50, 16).bfloat16().requires_grad_()
    copies = sums.permute(lambda _: (None, None, owners), tokens)[0]
    copies.backward(rows)
    assert torch.equal(copies, tokens[owners])
    assert torch.equal(tokens.grad, exact)


def test_the_heads_gradient_is_summed_over_chunks_in_fp32():
    torch.manual_seed(0)
    hidden, upstream = torch.randn(84, 20, 16).bfloat16(), torch.randn(84, 20, 32).bfloat16().float()
    wanted = upstream.flatten(0, 1).T @ hidden.flatten(0, 1).float()

    def error(chunked):
        head = torch.randn(32, 16).bfloat16().requires_grad_()
        torch.stack(list(map(chunked(head), hidden))).backward(upstream)
        return (head.grad - wanted).norm() / wanted.norm()

    assert error(sums.chunked_head) < 0.003 < 0.008 < error(lambda head: lambda rows: (rows @ head.T).float())


def test_checksums_see_two_experts_change_places_in_any_layer():
    weights = start_model(compiled=False).weights
    loaded = checksums(weights.items())
    require_equal(loaded, checksums((name, weight.bfloat16() + 0.0) for name, weight in weights.items()))
    for name in (name for name in weights if "experts" in name):
        with pytest.raises(SyncFault, match=re.escape(name)):
            require_equal(loaded, loaded | checksums([(name, weights[name][[1, 0, *range(2, 16)]])]))
    assert checksums([("a", torch.tensor([-0.0]))]) == checksums([("a", torch.tensor([0.0]))])


def test_a_stage_is_sent_only_its_own_layers_and_candidates():
    plain = Rollout.of([[1] * 10] * 4, [[2] * length for length in (90, 10, 10, 10)])
    rollout = Rollout(**plain.tensors(), top_ids=torch.zeros(4, 90, 128).int(), top_logp=torch.zeros(4, 90, 128))
    replay = torch.arange(49, dtype=torch.uint8)[:, None].expand(4, 100, 49, 8).contiguous()
    first, last = MegatronSettings(pipeline_parallel=2).stages(49)
    early, late = (Parcel(rollout, replay).for_stage(torch.tensor([1, 2]), at, at is last) for at in (first, last))
    assert (late.first_layer, late.replay[0, 0, :, 0].tolist()) == (25, list(range(25, 49)))
    assert early.replay.untyped_storage().nbytes() == 2 * 20 * 25 * 8
    assert len(pickle.dumps(early)) < 20_000 < 2 * 90 * 128 * 4 < len(pickle.dumps(late)) < 120_000


def test_parked_tensors_free_their_memory_and_come_back_with_their_views():
    flat, gradient = torch.arange(6.0), torch.ones(3)
    view = flat[2:].view(2, 2).T
    parked = Parked([flat, view], [gradient], torch.device("cpu"))
    assert flat.untyped_storage().nbytes() == gradient.untyped_storage().nbytes() == 0
    assert parked.readable(view).tolist() == [[2, 4], [3, 5]]
    parked.restore()
    flat += 1
    assert (view.tolist(), gradient.tolist()) == ([[3, 5], [4, 6]], [0, 0, 0])


def test_the_shared_bucket_is_no_expandable_segment(monkeypatch):
    history = ["max_split_size_mb:512,expandable_segments:True"]
    monkeypatch.setattr(torch._C, "_accelerator_getAllocatorSettings", lambda: history[-1], raising=False)
    monkeypatch.setattr(torch._C, "_accelerator_setAllocatorSettings", history.append, raising=False)
    with shareable_memory():
        assert history[-1] == "max_split_size_mb:512,expandable_segments:False"
    assert history[-1] == history[0]


def test_a_checkpoint_is_not_begun_without_room_and_a_run_ends_with_one_set(tmp_path, monkeypatch):
    class Writers(list):
        def each(self, _, paths):
            paths[0][0].write_bytes(bytes(5000))

    shards = Shards(Writers([0]), folder := tmp_path / "checkpoint-shards/learner")
    saved = [shards.save() for _ in range(3)][-1]
    assert sorted(os.listdir(folder)) == ["2", "3"]
    save_tensors(tmp_path / "checkpoint.safetensors", {"learner/shards": saved["shards"]})
    remove_unnamed(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4000))
    with pytest.raises(UserError, match="Make room"):
        shards.save()
    assert os.listdir(folder) == ["3"]


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_checkpoints_index_cannot_run_code(tmp_path):
    dcp.save({"weight": torch.arange(3.0)}, checkpoint_id=tmp_path, no_dist=True)
    read = {"weight": torch.zeros(3)}
    dcp.load(read, storage_reader=SafeReader(tmp_path), no_dist=True)
    assert read["weight"].tolist() == [0, 1, 2]

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    whole = (tmp_path / ".metadata").read_bytes()
    for index in (pickle.dumps(MakesAFolder()), whole[:50], b"", pickle.dumps([1])):
        (tmp_path / ".metadata").write_bytes(index)
        with pytest.raises(UserError, match="cannot be read"):
            SafeReader(tmp_path)
    assert not (tmp_path / "made").exists()
