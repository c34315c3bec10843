"""Kills, strays, damage and other formats in a run's folder. An unbroken run is the reference."""

import json
import os
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file, save_file
from support import ROOT

from rlzoo.cli.main import main
from rlzoo.runs import export
from rlzoo.runs.checkpoints import find_checkpoint, kept_checkpoints
from rlzoo.runs.stored import StoredRun, read_record
from rlzoo.runs.suite import load_suite
from rlzoo.runs.training import no_answer_warning

TRAIN = ("train", "grpo", "--suite", str(ROOT / "tests/stored/format-2/suite.toml"))
AGAIN, LONGER = (*TRAIN, "--out", "run"), (*TRAIN, "--out", "run", "--steps", 6)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """Runs of four and of six steps, each with the checkpoints of its even steps."""
    root = tmp_path_factory.mktemp("unbroken")
    for steps in ("4", "6"):
        assert main([*TRAIN, "--steps", steps, "--keep-every", "2", "--out", str(root / steps)]) == 0
    return root


@pytest.fixture
def run(unbroken, cli, tmp_path):
    return shutil.copytree(unbroken / "4", tmp_path / "run")


def outcome(folder):
    names = ("metrics.jsonl", "samples.jsonl", "checkpoint.safetensors", "model/model.safetensors")
    return [(folder / name).read_bytes() for name in names], sorted(path.name for path in folder.glob("tokens*"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def cut(path, share=0.5):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


def edit_record(run, change):
    record = json.loads((run / "run.json").read_text())
    change(record)
    (run / "run.json").write_text(json.dumps(record))


@pytest.mark.parametrize("step", [2, 4])
def test_a_stop_between_saving_and_keeping_a_checkpoint_loses_nothing(step, unbroken, cli, tmp_path, monkeypatch):
    def link(source, target, real=os.link):
        if f"step-{step}" in str(target):
            raise KeyboardInterrupt
        real(source, target)

    with monkeypatch.context() as patched:
        patched.setattr(os, "link", link)
        cli(*AGAIN, "--keep-every", 2, status=130)
    cli(*AGAIN, "--keep-every", 2)
    for kept in ("checkpoints/step-2/checkpoint.safetensors", "checkpoints/step-4/checkpoint.safetensors"):
        assert (tmp_path / "run" / kept).read_bytes() == (unbroken / "4" / kept).read_bytes()


def test_strays_are_named_and_passed_over(run, unbroken, cli, caplog):
    strays = ("step-2 copy", "step-2.bak", "step-02", "step-3", "best")
    for name in strays:
        shutil.copytree(run / "checkpoints/step-2", run / "checkpoints" / name)
    (run / "checkpoints/.DS_Store").write_text("")
    shutil.copy(run / "tokens-1.json", run / "tokens-1 copy.json")
    assert list(kept_checkpoints(run)) == [2, 4]
    assert all(f"{name} is passed over" in caplog.text for name in strays)
    assert [each["step"] for each in StoredRun.read(run).tokens] == [1, 4]
    cli(*LONGER)
    assert outcome(run)[0] == outcome(unbroken / "6")[0]


@pytest.mark.parametrize("share", [0, 0.3, 0.999])
def test_metrics_that_were_cut_short_are_named(share, run, unbroken, cli, caplog):
    cut(run / "metrics.jsonl", share)
    before = contents(run)
    for command in (AGAIN, LONGER, ("train", "tis", "--from", "run@4", "--out", "fork")):
        assert "run/metrics.jsonl is damaged" in cli.refusal(*command)
    assert contents(run) == before
    assert not StoredRun.read(run).is_complete
    assert "metrics.jsonl is damaged" in caplog.text
    assert cli.json("export", "run@2", "--out", "model")["step"] == 2


def test_a_cut_run_hides_no_other(run, unbroken, cli, caplog):
    cut(run / "metrics.jsonl", 0)
    cli(*TRAIN, "--seed", 1, "--out", "other")
    (row,) = cli.json("leaderboard", ".", "--out", "board")["tracks"]["stale"]
    assert row["seeds"] == 1
    assert "run/metrics.jsonl is damaged" in caplog.text


@pytest.mark.parametrize("lose", [cut, os.remove, lambda path: path.write_bytes(b"")])
def test_a_lost_latest_checkpoint_hides_no_kept_one(lose, run, unbroken, cli):
    lose(run / "checkpoint.safetensors")
    assert [find_checkpoint(place).step for place in ("run@2", "run")] == [2, 4]
    assert "kept checkpoint of step 4" in cli(*LONGER).err
    assert outcome(run) == outcome(unbroken / "6")


def test_an_earlier_checkpoint_is_used_but_never_passes_for_the_latest(run, unbroken, cli):
    cut(run / "checkpoint.safetensors")
    cut(run / "checkpoints/step-4/checkpoint.safetensors")
    assert "such as run@2" in cli.refusal("export", "run", "--out", "model")
    assert "step-4/checkpoint.safetensors is damaged" in cli.refusal("export", "run@4", "--out", "model")
    cli("train", "grpo", "--from", "run@2", "--steps", 6, "--out", "fork")
    assert "kept checkpoint of step 2" in cli(*LONGER).err
    assert outcome(run) == outcome(run.with_name("fork")) == outcome(unbroken / "6")


def test_a_damaged_checkpoint_with_no_kept_one_is_named(run, cli):
    cut(run / "checkpoint.safetensors")
    shutil.rmtree(run / "checkpoints")
    for command in (LONGER, ("export", "run", "--out", "model")):
        assert "checkpoint.safetensors is damaged" in cli.refusal(*command)
    assert read_record(run).status == "finished"


@pytest.mark.parametrize("name", ["run.json", "samples.jsonl", "tokens-1.json", "tokens-4.json"])
def test_a_later_format_is_refused_and_nothing_is_written(name, run, cli):
    text = (run / name).read_text()
    (run / name).write_text(text.replace('"format": 1', '"format": 9').replace('"format": 3', '"format": 9'))
    before = contents(run)
    for command in (AGAIN, LONGER, ("train", "tis", "--from", "run@2", "--out", "fork")):
        assert f"run/{name}" in (told := cli.refusal(*command))
        assert "format 9" in told
    assert contents(run) == before


def test_a_later_checkpoint_is_not_replaced_by_a_kept_one(run, cli):
    path = run / "checkpoint.safetensors"
    save_file({name: value.clone() for name, value in load_file(path).items()}, path, {"rlzoo_format": "9"})
    before = contents(run)
    assert "format 9" in cli.refusal(*LONGER)
    assert contents(run) == before


@pytest.mark.parametrize("damage", ['{"format": 1, "step": 1, "lear', "[]", '{"format": 1, "step": 1}'])
def test_damage_to_what_only_feeds_plots_stops_nothing(damage, run, unbroken, cli, caplog):
    (run / "tokens-1.json").write_text(damage)
    (run / "samples.jsonl").write_text("{oops\n" + (run / "samples.jsonl").read_text())
    cli("diagnose", "run")
    cli(*LONGER)
    assert "tokens-1.json is damaged" in caplog.text
    assert "samples.jsonl:1 is damaged" in caplog.text
    metrics, samples, *_ = outcome(unbroken / "6")[0]
    assert outcome(run)[0][:2] == [metrics, b"{oops\n" + samples]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("eval.json", '"format": 1', '"format": 9', "eval.json has format 9"),
        ("eval.json", '"format": 1,', "", "no format version"),
        ("responses.jsonl", '"problem": 1', '"problem": 0', "responses.jsonl:2 is damaged"),
        ("responses.jsonl", '"lengths": [', '"lengths": [1, ', "responses.jsonl:1 is damaged"),
    ],
)
def test_an_evaluations_files_are_checked(name, old, new, message, cli, tmp_path):
    path = shutil.copytree(ROOT / "tests/stored/format-1/eval", tmp_path / "eval") / name
    path.write_text(path.read_text().replace(old, new))
    assert message in cli.refusal("eval", "--limit", 6, "--max-tokens", 40, "--out", "eval")


@pytest.fixture
def ran(tmp_path):
    """The file that marker.py leaves when it runs."""
    (tmp_path / "marker.py").write_text("open('ran', 'w').close()\n\ndef reward(response, problem):\n    return 1\n")
    (tmp_path / "theirs.toml").write_text(f"extends = '{TRAIN[3]}'\n[task]\nreward = 'marker.py'\n")
    return tmp_path / "ran"


@pytest.mark.parametrize(
    "suite",
    [
        {"changes": ["task.reward=marker.py"]},
        {"changes": ["Task.Environment=marker:Env"]},
        {"changes": ['task={"reward": "marker.py"}']},
        {"changes": ["engine.sampler=vllm", "vllm.options.worker_cls=marker.Worker"]},
        {"changes": ["engine.sampler=vllm", "vllm.options.trust_remote_code=true"]},
        {"source": "theirs.toml"},
    ],
)
def test_a_fork_takes_no_code_from_its_parents_record(suite, run, ran, cli):
    def doctor(record):
        record["suite"].update(suite)
        named = load_suite(record["suite"]["source"], record["suite"]["changes"])
        record["settings"] |= named.model_dump(mode="json", include={"task", "engine", "vllm"})

    edit_record(run, doctor)
    assert "name it yourself" in cli.refusal("train", "tis", "--from", "run@2", "--out", "fork")
    assert not ran.exists()


def test_a_fork_runs_the_code_that_the_user_names_and_no_other(run, ran, cli):
    fork = ("train", "tis", "--from", "run@2", "--out", "fork", "--reward")
    edit_record(run, lambda record: record["settings"]["task"].update(reward="marker.py"))
    assert "task.reward=marker.py" in cli.refusal(*fork[:-1])
    (run.parent / "mine.py").write_text("def reward(response, problem):\n    return 0.5\n")
    assert cli.json(*fork, "mine.py", "--out", "other")["last"]["reward"] == 0.5
    assert not ran.exists()
    assert cli.json(*fork, "marker.py")["last"]["reward"] == 1
    assert ran.exists()


def test_export_eval_and_a_fork_run_no_code_that_a_record_names(run, ran, cli, monkeypatch):
    def doctor(record):
        record["algorithm"]["name"] = "marker.py"
        record["settings"]["task"] |= {"reward": "marker.py"}
        record["settings"]["vllm"]["options"] = {"worker_cls": "marker.Worker", "enforce_eager": True}

    @contextmanager
    def cluster(model, settings, *_, **__):
        opened.append(settings)
        yield SimpleNamespace(learner=SimpleNamespace(load_state_dict=len, export=os.mkdir))

    edit_record(run, doctor)
    cli("export", "run@2", "--out", "model")
    cli("eval", "--model", "run/model", "--limit", 2, "--max-tokens", 4)
    assert "name it yourself" in cli.refusal("train", "tis", "--from", "run@2", "--out", "fork")
    edit_record(run, lambda record: record["settings"]["engine"].update(sampler="vllm"))
    opened = []
    monkeypatch.setattr(export, "open_backend", cluster)
    cli("export", "run@2", "--out", "from-cluster")
    assert [(each.task.reward, each.vllm.options) for each in opened] == [(None, {"enforce_eager": True})]
    assert not ran.exists()


def test_the_warning_of_missing_answers_needs_most_responses_in_each_recent_step():
    assert "rlzoo grade" in no_answer_warning([{"no_answer": 0.6, "truncated": 0.1}])
    assert "rollout.max_tokens" in no_answer_warning([{"no_answer": 0.9, "truncated": 0.8}] * 3)
    assert no_answer_warning([{"no_answer": 0.5}, {"no_answer": 0.9}]) is None
    assert no_answer_warning([{"reward": 0}]) is None
