"""The suites that copy a published protocol."""

import json

import pytest
from tiny_models import tiny_model

from rlzoo.api.choices import SuiteChoices
from rlzoo.board.large_runs import read_sources
from rlzoo.runs.suite import CORE_ALGORITHMS, listed_suites, load_suite
from rlzoo.tasks.load_task import load_task


@pytest.mark.parametrize("name", ["countdown", "standard-gpu"])
def test_a_suite_trains_the_model_of_the_set_up_that_it_copies(name):
    suite, setups = load_suite(name), {each.name: each for source in read_sources() for each in source.setups}
    copied = [setups[track.copies] for track in suite.tracks.values() if track.copies]
    assert {each.model for each in copied} == {suite.model.source.partition("/")[2]}
    assert all({*suite.published_as.values()} <= {run.method for run in each.runs} for each in copied)


def test_the_listed_suites():
    assert "gpu" not in listed_suites()
    assert all({*CORE_ALGORITHMS} < {*load_suite(name).algorithms} for name in ("standard-gpu", "paper"))
    cache = [load_suite("countdown").run_settings(track, 0).vllm.options for track in ("fp8", "bf16")]
    assert cache == [{"kv_cache_dtype": "fp8"}, {}]


def test_a_released_file_that_extends_a_changed_suite_keeps_its_model(tmp_path):
    (tmp_path / "mine.toml").write_text('format = 1\nextends = "standard-gpu"\n')
    suite = load_suite(str(tmp_path / "mine.toml"))
    assert (suite.model.source, suite.steps, len(suite.conditions)) == ("Qwen/Qwen3-1.7B", 1200, 4)


def test_the_papers_test_problems_ask_for_the_form_that_it_trains_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_model("qwen3", tmp_path / "model")
    asked = {
        "train": "The last line of your response should be of the form Answer: $Answer. Add 1 and 2.",
        "test": "Add 3 and 4.",
    }
    for name, question in asked.items():
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"problem": question, "answer": "3"}) + "\n")

    def posed(suite):
        task = load_task(suite.task, lambda: tmp_path / "model")
        return task.describe(task.test_prompts(1)[0])

    assert "Answer:" in (prompt := posed(load_suite("paper", ["task.data=train.jsonl", "task.test=test.jsonl"])))
    assert "boxed" not in prompt
    assert "boxed" in posed(SuiteChoices(suite="paper", data="train.jsonl", test="test.jsonl").load_suite())


def test_preflight_reads_the_problems_before_it_passes_the_plan(cli):
    flags = ("--suite", "standard-gpu", "--data", "nosuch.jsonl", "--tracks", "quantized", "--seeds", 1, 2)
    checks = cli.json("preflight", *flags, status=1)["checks"]
    assert [(each["result"], "nosuch.jsonl" in each["detail"]) for each in checks if each["check"] == "plan"] == [
        ("failed", True)
    ]


@pytest.mark.parametrize(("offset", "result"), [(0.13, "passed"), (0.03, "warning")])
def test_preflight_holds_a_tracks_opening_to_what_it_states(cli, offset, result):
    report = cli.json("preflight", "--tracks", "quantized", "--set", f"tracks.quantized.weight_offset={offset}")
    assert [each["result"] for each in report["checks"] if each["check"] == "opening"] == [result]
