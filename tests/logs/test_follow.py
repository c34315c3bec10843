"""Following, with the writer's part played between the looks, so that nothing depends on timing."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import ON_SMALL

from rlzoo.diagnosis.logs import follow

CASES = Path(__file__).parent / "cases"
FORMS = {
    "a.log": ("", "step:{} - critic/score/mean:{}\n"),
    "a.jsonl": ("", '{{"step": {}, "reward": {}}}\n'),
    "a.csv": ("step,reward\n", "{},{}\n"),
}


def lines(name, steps, value="0.75"):
    return "".join(FORMS[name][1].format(step, value) for step in steps)


def append(name, text):
    with Path(name).open("a") as file:
        file.write(text)


@pytest.fixture
def watch(cli, monkeypatch):
    def run(name, acts, *flags, status):
        """Does one of `acts` at each pause. The clock moves only once they are all done."""
        pending, clock = list(acts), [0]

        def sleep(_):
            clock[0] += not pending
            if pending:
                pending.pop(0)()

        monkeypatch.setattr(follow, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: clock[0], process_time=int))
        printed = cli("diagnose", name, "--follow", "--idle", 2, "--json", *flags, status=status)
        assert not pending
        return json.loads(printed.out)["runs"] if printed.out else None, printed.err

    return run


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("accident", ["none", "renamed", "emptied", "emptied under its writer", "replaced by a copy"])
def test_a_collapse_is_caught_across_an_accident(name, accident, watch):
    head, path = FORMS[name][0], Path(name)
    start, rest = head + lines(name, range(1, 31)), lines(name, range(31, 41))
    half = start.rindex("0.75") + 1  # leaves a reward of 0

    def befall():
        if accident == "renamed":
            path.rename("old")
            append("old", lines(name, [31]))
            append(name, head + lines(name, range(32, 41)))
        elif accident == "replaced by a copy":
            append("new", start + rest)
            os.replace("new", name)
        else:
            path.write_text({"none": start, "emptied": head}.get(accident, "\0" * len(start)) + rest)

    acts = [
        lambda: path.touch(),
        lambda: append(name, start[:half]),
        lambda: append(name, start[half:]),
        befall,
        lambda: append(name, lines(name, range(41, 51), "0.01")),
    ]
    (run,), said = watch(name, acts, "--fail-on", "warning", status=3)
    assert (run["verdict"], run["onset_step"], run["points"]) == ("collapsed", 41, {"reward": 50})
    assert "Waiting: There is no file" in said
    assert said.count(": healthy") == 1


def test_only_the_current_run_can_fail(watch, cli):
    append("a.log", lines("a.log", range(1, 31)) + lines("a.log", range(31, 41), "0.0") + lines("a.log", range(1, 21)))
    runs, _ = watch("a.log", [], "--fail-on", "collapsed", status=0)
    assert [run["verdict"] for run in runs] == ["collapsed", "healthy"]
    cli.json("diagnose", "a.log", "--fail-on", "collapsed", status=3)


def test_a_restart_that_overwrites_a_log_without_steps_is_no_fall(watch):
    append("a.log", "{'reward': 0.9}\n" * 30)
    (run,), _ = watch("a.log", [lambda: Path("a.log").write_text("{'reward': 0.3}\n" * 40)], status=0)
    assert (run["verdict"], run["last_step"]) == ("healthy", 40)


def test_a_skipped_update_and_a_slow_start_are_waited_out(watch):
    append("a.log", "".join(f"step={s} reward=0 loss=0.1\n" for s in range(1, 15)))
    acts = [
        lambda: append("a.log", "step=15 reward=0.2 loss=nan\n"),
        lambda: append("a.log", "".join(f"step={s} reward=0.5 loss=0.1\n" for s in range(16, 30))),
        lambda: append("a.log", "".join(f"step={s} reward=0.5 loss=nan\n" for s in range(30, 33))),
    ]
    (run,), _ = watch("a.log", acts, "--fail-on", "warning", status=3)
    assert run["collapse_step"] == 30


def test_a_json_file_is_read_again_when_it_is_rewritten(watch):
    def save(last):
        history = [{"reward": 0.7 * (s < 20), "step": s} for s in range(1, last)]
        return lambda: Path("state.json").write_text(json.dumps({"log_history": history}))

    (run,), _ = watch("state.json", [save(15), save(30)], "--fail-on", "collapsed", status=3)
    assert run["collapse_step"] == 20


def test_our_own_run_is_followed_until_it_is_over(watch, cli):
    cli("train", "--out", "made", "--steps", 3, *ON_SMALL)
    record, metrics = Path("made/run.json").read_text(), Path("made/metrics.jsonl").read_text()
    Path("run").mkdir()
    acts = [
        lambda: append("run/run.json", record.replace('"finished"', '"running"')),
        lambda: append("run/metrics.jsonl", metrics[:-20]),
        lambda: (append("run/metrics.jsonl", metrics[-20:]), Path("run/run.json").write_text(record)),
    ]
    (run,), _ = watch("run", acts, "--idle", 1e8, status=0)
    assert run["last_step"] == 3


def test_an_interruption_reports_and_a_log_that_never_comes_is_an_error(watch):
    def interrupt():
        raise KeyboardInterrupt

    assert "There is no file" in watch("a.log", [], status=2)[1]
    append("a.log", lines("a.log", range(1, 21)))
    assert watch("a.log", [interrupt], status=130)[0][0]["verdict"] == "healthy"


@pytest.mark.parametrize(
    ("name", "fail_on", "status"),
    [("cut.csv", "too-short", 0), ("desc_nan.csv", "warning", 3), ("long_runs.csv", "collapsed", 3)],
)
def test_fail_on_needs_no_follow(name, fail_on, status, cli):
    assert cli.json("diagnose", CASES / name, "--fail-on", fail_on, status=status)["runs"]
