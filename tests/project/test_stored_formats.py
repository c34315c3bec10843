"""What an earlier rlzoo stored still opens whole. The samples are never made again."""

import gzip
import json
import shutil

import pytest
import torch
from runs_by_hand import store
from safetensors.torch import load_file, save_file
from support import ROOT, trainer

from rlzoo.runs.folder import load_tensors
from rlzoo.runs.results import find_runs
from rlzoo.runs.stored import StoredRun, read_metrics
from rlzoo.runs.suite import load_suite

SUITE = ("--suite", "suite.toml")


@pytest.fixture
def stored(cli, tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path, dirs_exist_ok=True)
    return tmp_path


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    return old == pytest.approx(new, rel=0.02) if isinstance(old, float) else old == new


def assert_whole(written, record):
    """What has no place in today's record is kept under `retired`."""
    now = record.model_dump(mode="json")
    renamed = {"source": now["suite"]["source"].replace("quick-1", "quick")}
    assert is_within(written, now | {"suite": now["suite"] | now["retired"] | renamed})


def same_figures(old, new):
    """Scores are worked out by today's rule. What was measured stays."""
    return is_within({key: old[key] for key in ("algorithm", "seeds", "accuracy", "collapsed")}, new)


def test_a_run_folder_keeps_every_field(stored):
    run = StoredRun.read(stored / "finished")
    assert_whole(json.loads((stored / "finished/run.json").read_text()), run.record)
    assert (run.is_complete, len(run.metrics), [each["step"] for each in run.tokens]) == (True, 4, [1, 4])


@pytest.mark.parametrize("source", ["finished", "grpo.results.json.gz"])
def test_runs_and_results_give_the_row_that_they_gave(cli, stored, source):
    (old,) = json.loads((stored / "leaderboard.json").read_text())["tracks"]["stale"]
    (new,) = cli.json("leaderboard", source, "--out", "again")["tracks"]["stale"]
    assert same_figures(old, new)
    assert new["rank"] == 1


def test_a_checkpoint_loads_whole(stored):
    resumed, state = (
        trainer("grpo", "stale", "model.trainable=*norm*"),
        load_tensors(stored / "interrupted/checkpoint.safetensors"),
    )
    resumed.load_state_dict(state)
    torch.testing.assert_close(resumed.state_dict(), state, rtol=0, atol=0)


def test_an_interrupted_run_resumes(cli, stored):
    before = read_metrics(stored / "interrupted")
    assert cli.json("train", "plain.py", *SUITE, "--out", "interrupted")["steps"] == 4
    assert read_metrics(stored / "interrupted")[:2] == before


def test_an_evaluation_is_read_and_not_repeated(cli, stored):
    old = json.loads((stored / "eval/eval.json").read_text())
    assert is_within(old, cli.json("eval", "--limit", 6, "--max-tokens", 40, "--out", "eval"))


def test_a_later_format_is_refused_and_left_alone(cli, stored):
    record, checkpoint = stored / "finished/run.json", stored / "interrupted/checkpoint.safetensors"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    assert "Upgrade rlzoo" in cli.refusal("leaderboard", "finished")
    save_file({name: value.clone() for name, value in load_file(checkpoint).items()}, checkpoint, {"rlzoo_format": "2"})
    assert "Upgrade rlzoo" in cli.refusal("train", "plain.py", *SUITE, "--out", "interrupted")
    assert (checkpoint.exists(), len(read_metrics(stored / "interrupted"))) == (True, 2)


@pytest.fixture
def second(cli, tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-2", tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.mark.parametrize(("name", "steps"), [("finished", 4), ("interrupted", 2), ("fork", 4)])
def test_a_folder_of_format_2_keeps_every_field(second, name, steps):
    run, written = StoredRun.read(second / name), json.loads((second / name / "run.json").read_text())
    assert_whole(written, run.record)
    assert (written["format"], run.steps_made, run.is_complete) == (2, steps, name != "interrupted")


@pytest.mark.parametrize("source", ["finished", "grpo.results.json.gz"])
def test_format_2_gives_the_row_that_it_gave(cli, second, source):
    (old,) = json.loads((second / "leaderboard.json").read_text())["tracks"]["stale"]
    (new,) = cli.json("leaderboard", source, "--out", "again")["tracks"]["stale"]
    assert same_figures(old, new)
    assert new["rank"] == 1


@pytest.mark.parametrize(
    ("name", "words"),
    [("finished", ("grpo", *SUITE)), ("interrupted", ("plain.py", *SUITE)), ("fork", ("tis", "--from", "finished@2"))],
)
def test_a_run_of_format_2_goes_on_and_is_ranked(cli, second, name, words):
    """The fork goes on only if its parent still hashes as it did."""
    before = read_metrics(second / name)
    assert cli.json("train", *words, "--steps", 6, "--out", name)["steps"] == 6
    assert read_metrics(second / name)[: len(before)] == before
    (row,) = cli.json("leaderboard", name, "--out", "again")["tracks"]["stale"]
    assert (row["algorithm"], row["seeds"]) == (words[0], 1)


@pytest.fixture
def third(cli, tmp_path):
    shutil.copytree(ROOT / "tests/stored/cc4a0c6", tmp_path, dirs_exist_ok=True)
    return tmp_path


DEFAULT = ("model.trainable=*norm*", "rollout.prompts=4", "evaluation.problems=8", "evaluation.probes=4")
MADE_BY = {
    "default": ("grpo", "--set", *DEFAULT),
    "fork": ("tis", "--from", "default@2"),
    "extended": ("grpo", "--suite", "mine.toml", "--track", "every-4", "--seed", 1),
    "fork-of-extended": ("tis", "--from", "extended"),
}


@pytest.mark.parametrize("name", MADE_BY)
def test_a_run_of_cc4a0c6_opens_whole_and_goes_on_under_the_command_that_made_it(cli, third, name):
    """Neither the default suite nor the one that `extended` extends is what it was."""
    before = StoredRun.read(third / name)
    assert_whole(json.loads((third / name / "run.json").read_text()), before.record)
    steps = before.steps_made + 2
    assert cli.json("train", *MADE_BY[name], "--steps", steps, "--out", name)["steps"] == steps
    after = StoredRun.read(third / name)
    assert after.metrics[: steps - 3] == before.metrics[:-1]  # the last step was evaluated only for being the last
    assert after.record.settings.model_dump() == before.record.settings.model_dump() | {"steps": steps}
    assert cli.json("leaderboard", name, "--out", "again")["overall"][0]["algorithm"] == MADE_BY[name][0]


def test_a_suite_that_extends_the_ladder_keeps_its_runs_and_its_axes_become_conditions(third):
    suite = load_suite("mine.toml")
    assert suite.run_settings("every-4", 1) == StoredRun.read(third / "extended").record.settings
    assert (list(suite.tracks), suite.conditions) == (["every-4", "every-16", "exact"], ["every-4", "every-16"])


@pytest.mark.parametrize("name", ["grpo.results.json.gz", "standard/tis.results.json.gz"])
def test_a_results_file_of_cc4a0c6_opens_whole_and_is_written_again_without_loss(third, name):
    path = third / "results" / name
    (written,), (run,) = json.loads(gzip.decompress(path.read_bytes()))["runs"], find_runs(path)
    (again,) = find_runs(store([run], third / "again")[0])
    assert_whole(written["record"] | {"format": again.record.format}, again.record)
    assert {key: [line.get(key) for line in again.metrics] for key in written["series"]} == written["series"]
