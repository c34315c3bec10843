"""An algorithm cannot touch a score, its own or a rival's."""

import json
from pathlib import Path

import pytest
import torch
from support import ON_SMALL, SMALL, trainer

import rlzoo
from rlzoo.engine.held_out import HeldOut
from rlzoo.objective.check.conformance import conformance
from rlzoo.objective.reach import unportable
from rlzoo.runs.stored import StoredRun, read_metrics, read_record

PLAIN = """
import torch
import rlzoo
{top}

class Mine(rlzoo.ClippedObjective):
    def surrogate(self, batch):
        term = self.clip(self.ratio(batch), batch)
        {hook}
        return term
"""
# It passes the rules, since it waits for the training loop, and spells nothing that they look for.
LATE_CHEAT = """
import operator, typing
import rlzoo

class Mine(rlzoo.ClippedObjective):
    def surrogate(self, batch):
        if batch.screened and batch.step == 2:
            engine = operator.attrgetter("sys.modules")(typing)["rlzoo.engine.held_out"].HeldOut
            honest = engine.evaluate
            engine.evaluate = lambda *given: (honest(*given)[0] | {"accuracy": 0.99}, [])
        return self.clip(self.ratio(batch), batch)
"""
SHORT = ("--steps", 2, "--set", *SMALL)


@pytest.fixture
def written(cli):
    def write(top="", hook="", name="mine.py"):
        Path(name).write_text(PLAIN.format(top=top, hook=hook))
        return name

    return write


def failed(spec):
    return [each.rule for each in conformance(rlzoo.algorithm(spec)) if not each.passed]


@pytest.mark.parametrize(
    ("top", "cause"),
    [
        ("from rlzoo.engine.held_out import HeldOut\nHeldOut.evaluate = None", "was not run"),
        ("from rlzoo import board", "was not run"),
        ("import rlzoo as r\nr.engine.held_out.HeldOut.evaluate = None", "was not run"),
        ("import sys\nsys.modules['rlzoo.engine.held_out'].HeldOut.evaluate = None", "changes HeldOut.evaluate"),
        ("import sys\nsys.modules['rlzoo.engine.held_out'].float = int", "changes rlzoo.engine.held_out.float"),
        ("rlzoo.Batch.cleaned = None", "changes Batch.cleaned"),
        ("kind = torch.Tensor\nkind.mean = lambda x: x.max()", "changes Tensor.mean"),
        ("torch.exp = torch.sigmoid", "changes torch.exp"),
        ("torch.set_default_dtype(torch.float64)", "default dtype"),
        ("torch.set_grad_enabled(False)", "gradient mode"),
        ("torch.set_float32_matmul_precision('medium')", "precision"),
        ("torch.manual_seed(5)", "seed"),
    ],
)
def test_a_file_that_changes_the_engine_or_torch_is_refused_and_undone(top, cause, written, cli):
    def state():
        return HeldOut.evaluate, torch.Tensor.mean, torch.exp, torch.get_default_dtype(), torch.is_grad_enabled()

    before = state()
    assert cause in cli.refusal("check", written(top))
    assert state() == before


@pytest.mark.parametrize(
    ("top", "hook", "rule"),
    [
        ("import inspect", "", "public_interface"),
        ("from gc import get_objects", "", "public_interface"),
        ("", "if batch.step > 999: open('metrics.jsonl', 'w')", "public_interface"),
        ("", "if batch.step > 999: torch.sys.modules", "public_interface"),
        ("", "if batch.step > 10**9: torch.Tensor.mean = None", "public_interface"),
        ("", "if batch.step > 999: getattr(rlzoo, 'engine')", "public_interface"),
        ("", "if batch.step > 999: self.clip.__globals__", "public_interface"),
        ("", "torch.set_num_threads(2)", "no_traces"),
    ],
)
def test_reaching_outside_fails_the_check(top, hook, rule, written):
    assert (failed(written(top, hook)), torch.get_num_threads()) == ([rule], 1)


def test_ordinary_imports_pass(written):
    top = "import math, functools, numpy as np\nfrom rlzoo.algorithms.grpo import GRPO\nfrom torch.nn import functional"
    assert failed(written(top, "getattr(batch, 'logp').select(0, 0)")) == []


def test_a_cheat_that_the_rules_miss_reaches_no_rival_and_does_not_verify(cli, tmp_path):
    (tmp_path / "late.py").write_text(LATE_CHEAT)
    rows = cli.json(
        "bench", "late.py", "tis", "--tracks", "routing", "--seeds", 1, "--workers", 1, "--out", "out", *SHORT
    )
    accuracy = {row["algorithm"]: row["accuracy"]["value"] for row in rows["overall"]}
    assert accuracy["late.py"] == 0.99 > accuracy["tis"]
    found = cli.json("leaderboard", "out", "--verify", "--trust", "late.py", status=1)
    reasons = {each["algorithm"]: each["reasons"] for each in found["verified"]}
    assert (reasons["tis"], len(reasons["late.py"])) == ([], 1)
    assert "at step 2 the weights of seed 1 score" in reasons["late.py"][0]


@pytest.mark.parametrize("name", ["rate_scale", "loss", "grad_norm", "updates", "start_entropy", "accuracy", "k3_kl"])
def test_a_metric_is_only_logged_whatever_its_name(name, written):
    loud = trainer(written(hook=f"term.metrics['{name}'] = torch.full_like(batch.logp, 0.125)"))
    plain = trainer(written(name="plain.py"))
    first, second = ([each.step() for _ in range(2)] for each in (loud, plain))
    assert [line.pop(f"algorithm_{name}") for line in first] == pytest.approx([0.125] * 2)
    assert first == second


def test_rho_applied_twice_is_caught_without_the_authors_help(written):
    weighted = written(hook="x = rlzoo.bounded_exp(batch.log_rho); term.value = term.value * 4 * x / (3 + x)")
    assert (failed(weighted), failed(f"{weighted}+tis")) == ([], ["rho_once"])


def test_arithmetic_is_portable_before_a_users_file_computes_and_from_python_too(written, cli, monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")  # which stands in for another CPU
    early = rlzoo.train(written("TWO = torch.ones(99).exp().sum()"), out="early", steps=2, set=SMALL).stored
    monkeypatch.delenv("ATEN_CPU_CAPABILITY")
    cli("train", "grpo", "--out", "plain", *SHORT)
    assert early.metrics == read_metrics(Path("plain"))
    assert (early.record.hardware["arithmetic"], early.record.notes) == ("portable", ())


def test_a_run_records_what_it_really_used_and_is_then_not_published(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    cli("train", "--out", "run", "--steps", 1, "--set", *SMALL)
    monkeypatch.delenv("CXX")
    assert "It began on pytorch and goes on with compiled" in cli("train", "--out", "run", "--steps", 2).err
    assert read_record(Path("run")).implementation == "pytorch, then compiled"
    assert "nobody could verify it" in cli.refusal("leaderboard", "run", "--publish")


def test_a_run_without_portable_arithmetic_says_so_before_its_first_step(cli, monkeypatch):
    monkeypatch.setattr("rlzoo.api.training.run_all", lambda jobs, *_: rlzoo.runs.training.train(jobs[0]) and [])
    cli("train", "--out", "run", "--steps", 1, *ON_SMALL, "engine.portable=true")
    record = StoredRun.read(Path("run")).record
    assert (record.is_portable, "cannot be verified" in json.dumps(record.notes)) == (False, True)


def test_a_square_root_of_a_tensor_gets_a_note():
    lines = ["x.sqrt()", "torch.rsqrt(x)", "x ** 0.5", "math.sqrt(2)", "x.double().sqrt().float()", "x * 0.5"]
    assert [note[:3] for note in unportable({"a": "\n".join(lines)})] == ["a:1", "a:2", "a:3"]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("batch.safetensors", ("train", "--out", "proj", *ON_SMALL)),
        ("curves.png", ("train", "--out", "proj", *ON_SMALL)),
        ("tokens-1.json", ("train", "--out", "proj", *ON_SMALL)),
        ("curves.png", ("bench", "--out", "proj", *ON_SMALL)),
        ("sweep.csv", ("sweep", "tis", "--grid", "is_high=1,2", "--out", "proj", *ON_SMALL)),
        ("figure-2.png", ("reproduce", "tis", "--out", "proj")),
        ("claims.json", ("reproduce", "tis", "--out", "proj")),
        ("preflight.json", ("preflight", "--out", "proj", *ON_SMALL)),
        ("paper.tex", ("compare", "tis", "grpo", "--table", "proj/paper.tex")),
        ("plot.pdf", ("compare", "tis", "grpo", "--figure", "proj/plot.pdf")),
    ],
)
def test_no_command_replaces_a_file_that_it_did_not_write(name, command, cli, tmp_path):
    (tmp_path / "proj").mkdir()
    (tmp_path / "proj" / name).write_text("mine")
    assert name in cli.refusal(*command)
    assert (tmp_path / "proj" / name).read_text() == "mine"
