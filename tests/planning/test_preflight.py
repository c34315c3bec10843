"""`rlzoo preflight` on the embedded back end, with injected faults. tests/cluster runs it through Ray."""

import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
import torch
from support import ON_SMALL

from rlzoo.cluster import node
from rlzoo.cluster.checksums import SyncFault
from rlzoo.cluster.preflight.findings import CHECKS, Needs, judge
from rlzoo.cluster.preflight.rehearsal import run_hours
from rlzoo.engine.embedded.learner import EmbeddedLearner
from rlzoo.engine.embedded.sampler import EmbeddedSampler
from rlzoo.runs.suite import load_suite

WORDS = ("preflight", "--out", "out", *ON_SMALL)
A100 = node.Card("A100", 85, (8, 0))
SOUND = node.Facts("gpu-7", {"torch": "2.14.0"}, "580.65", None, (A100,) * 8, 1000, 9000, ())
NEEDS = Needs({"torch": "2.14.0"}, 74, False, 800, 4000, [250, 250])


def results(report):
    return {each["check"]: each["result"] for each in report["checks"]}


def test_a_sound_machine_passes_and_only_the_report_is_left(cli):
    printed = cli(*WORDS).out
    (path,) = Path("out").iterdir()
    report = json.loads(path.read_text())
    assert (report["format"], report["ready"], list(results(report))) == (1, True, list(CHECKS))
    assert {results(report)[each] for each in ("generation", "repeated pass", "update", "checkpoint")} == {"passed"}
    assert 0 < report["estimate"]["run_hours"][0] <= report["estimate"]["suite_hours"][1]
    assert "Their routes differ at 0.0%" in printed
    assert "GPU-hours" not in printed


def altered(change):
    return lambda method: lambda *arguments: change(method(*arguments))


def late_fault(rollout):
    """Too small to show in the mean over all tokens."""
    last = torch.arange(1, rollout.logp.shape[1] + 1) == rollout.lengths[:, None]
    return replace(rollout, logp=rollout.logp + last * 0.003 * rollout.lengths[:, None])


def raising(error):
    def fail(*_, **__):
        raise error

    return lambda _: fail


FAULTS = {
    "noisy learner": (
        (EmbeddedLearner, "logprobs"),
        altered(lambda read: replace(read, logp=read.logp + 1e-3 * torch.randn_like(read.logp))),
        ("repeated pass", "in two passes"),
    ),
    "late positions": ((EmbeddedSampler, "generate"), altered(late_fault), ("generation", "last quarter")),
    "misread routes": (
        (EmbeddedSampler, "generate"),
        altered(lambda rollout: replace(rollout, routes=(rollout.routes + 1) % 16)),
        ("generation", "routes differ"),
    ),
    "out of memory": ((EmbeddedLearner, "update"), raising(torch.OutOfMemoryError("full")), ("update", "micro_batch")),
    "no gradient": ((EmbeddedLearner, "update"), altered(lambda _: {"grad_norm": 0.0}), ("update", "norm is 0")),
    "unread checkpoint": ((EmbeddedLearner, "load_state_dict"), lambda _: lambda *_: None, ("checkpoint", "back left")),
    "bad sync": (
        (import_module("rlzoo.api.preflight"), "open_backend"),
        raising(SyncFault("experts differ")),
        ("weight sync", "experts differ"),
    ),
    "idle sync": (
        (EmbeddedSampler, "sync"),
        lambda sync: lambda self, weights, step: None if step else sync(self, weights, step),
        ("weight sync", "no weights reached"),
    ),
    "full disk": ((node, "facts"), altered(lambda facts: replace(facts, disk_gb=0)), ("disk", "Make room")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_injected_fault_fails_its_own_check_and_no_other(cli, monkeypatch, fault):
    place, spoil, (check, told) = FAULTS[fault]
    monkeypatch.setattr(*place, spoil(getattr(*place)))
    printed = cli(*WORDS, "--json", status=1)
    report = json.loads(printed.out)
    assert [name for name, result in results(report).items() if result == "failed"] == [check]
    assert told in printed.err
    assert (report["ready"], report["estimate"]) == (False, None)
    assert json.loads(Path("out/preflight.json").read_text()) == report


@pytest.mark.parametrize(
    ("facts", "needs", "check", "cause", "fix"),
    [
        ({"cuda_fault": "The driver is 535.1. Upgrade it.", "cards": ()}, {}, "driver", "535.1", "Upgrade"),
        ({"versions": {"torch": "2.13.0"}}, {}, "versions", "torch is 2.13.0, where the command has 2.14.0", "same"),
        ({"versions": {}}, {}, "versions", "torch is absent", "same environment"),
        ({"cards": (A100, A100._replace(memory_gb=42))}, {}, "cards", "of 42 GB", "Split"),
        ({}, {"fp8": True}, "cards", "capability 8.0", "bf16"),
        ({"unseen": ("/models/config.json",)}, {}, "shared storage", "/models/config.json", "HF_HOME"),
        ({"disk_gb": 700}, {}, "disk", "A run needs 800", "--out"),
        ({"memory_gb": 64}, {}, "host memory", "64 GB", "--mem=0"),
    ],
)
def test_a_nodes_fault_is_told_with_its_name_cause_and_fix(facts, needs, check, cause, fix):
    found = judge(replace(SOUND, **facts), 1, replace(NEEDS, **needs), True)
    (failed,) = [each for each in found if each.result != "passed"]
    assert (failed.check, failed.result, failed.where) == (check, "failed", "node 1 (gpu-7)")
    assert cause in failed.detail
    assert fix in failed.fix


def test_a_folder_of_the_same_name_is_not_shared_and_room_for_one_run_is_a_warning():
    found = {each.check: each.result for each in judge(replace(SOUND, disk_gb=900), 0, NEEDS, False)}
    assert (found["shared storage"], found["disk"]) == ("failed", "warning")


def test_the_estimate_by_hand():
    seconds = {"starting": 600, "sampling": 100, "scoring": 10, "updating": 40, "syncing": 12, "checkpoint": 300}
    # A step scores 1.1 times and updates once, on 8 times the responses. 26 evaluations have 3.75 times as many.
    low, high = 250 * (100 + 8 * 51 + 12) + 26 * 100, 250 * (800 + 8 * 51 + 12) + 26 * 375
    wanted = [(600 + each + 300 * (1 + each // 3600)) / 3600 for each in (low, high)]
    assert run_hours(seconds, load_suite("paper").run_settings("native", 0), 16, 30) == pytest.approx(wanted)


def test_mistakes_are_refused(cli):
    assert "at least 1" in cli.refusal("preflight", "--prompts", 0)
    assert "Unknown track" in cli.refusal("preflight", "--track", "none")
