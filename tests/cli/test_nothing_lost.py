"""Real processes, stopped at seeded random moments."""

import json
import random
import resource
import signal
import subprocess
import sys
import time

import pytest
from support import ON_SMALL, SMALL, SUITE

from rlzoo.cli.main import main
from rlzoo.files.writing import exclusive

CHANGES = (*SMALL, "evaluation.every=7", "engine.checkpoint_seconds=0")
TRAIN = ("train", "dapo+noise", "--suite", SUITE, "--track", "stale", "--steps", "40", "--set", *CHANGES)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main([*TRAIN, "--out", str(folder)]) == 0
    return outcome(folder)


def outcome(folder):
    return [(folder / name).read_bytes() for name in ("metrics.jsonl", "model/model.safetensors")]


def start(*words, **options):
    return subprocess.Popen([sys.executable, "-m", "rlzoo", *words], stderr=subprocess.PIPE, text=True, **options)


def steps_on_disk(folder):
    return (folder / "metrics.jsonl").read_bytes().count(b"\n") if (folder / "metrics.jsonl").exists() else 0


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.0005)


def status(folder):
    return json.loads((folder / "run.json").read_text())["status"]


def test_kills_and_an_interruption_change_nothing(unbroken, cli, tmp_path):
    folder, rng = tmp_path / "run", random.Random(0)
    for ending in ("kill", "kill in a checkpoint", "interrupt"):
        target = steps_on_disk(folder) + rng.randint(3, 7)
        process = start(*TRAIN, "--out", str(folder))
        wait_for(lambda target=target: steps_on_disk(folder) >= target, process)
        if ending == "kill in a checkpoint":
            wait_for((folder / "checkpoint.safetensors.partial").exists, process)
        else:
            time.sleep(rng.uniform(0, 0.05))
        process.send_signal(signal.SIGINT if ending == "interrupt" else signal.SIGKILL)
        assert "Traceback" not in process.communicate()[1]
        assert status(folder) == ("interrupted" if ending == "interrupt" else "running")
        assert (folder / "checkpoint.safetensors").exists()
    cli(*TRAIN, "--out", folder)
    assert outcome(folder) == unbroken


def test_a_full_disk_is_the_machines_failure(unbroken, cli, tmp_path):
    """A limit on file size lets two checkpoints through, and refuses the third, which holds more lagged weights."""
    process = start(
        *TRAIN, "--out", "run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, [9 * 10**6] * 2)
    )
    assert "the machine failed" in process.communicate()[1]
    assert (process.returncode, status(tmp_path / "run"), steps_on_disk(tmp_path / "run")) == (1, "failed", 3)
    with (tmp_path / "run/metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "rew')
    cli(*TRAIN, "--out", "run")
    assert outcome(tmp_path / "run") == unbroken


def test_a_killed_bench_leaves_no_worker_behind(unbroken, cli, tmp_path):
    bench = ("bench", *TRAIN[1:4], "--tracks", *TRAIN[5:], "--seeds", "0", "--keep-models", "--out", "out")
    process, folder = start(*bench), tmp_path / "out/stale/dapo+noise/seed-0"
    wait_for(lambda: steps_on_disk(folder) >= 5, process)
    process.kill()
    process.communicate()  # the pipe closes only once the worker has gone too
    assert steps_on_disk(folder) < 40
    cli(*bench)
    assert outcome(folder) == unbroken


def test_two_commands_cannot_share_a_folder(cli, tmp_path):
    with exclusive(tmp_path / "run"):
        assert "Another command" in cli.refusal(*TRAIN, "--out", "run")


def test_a_changed_run_is_never_resumed_or_overwritten(cli, tmp_path):
    cli("new", "mine")
    command = ("train", "mine.py", "--out", "run", "--steps", 1, *ON_SMALL)
    cli(*command)
    before = outcome(tmp_path / "run")
    assert "seed: 0 -> 1" in cli.refusal(*command, "--seed", 1)
    (tmp_path / "mine.py").write_text((tmp_path / "mine.py").read_text().replace("outside, 0", "outside, 1"))
    assert "algorithm source" in cli.refusal(*command)
    assert outcome(tmp_path / "run") == before


def test_a_resumed_run_takes_the_settings_that_are_outside_its_identity(cli, tmp_path):
    command = ("train", "grpo", "--out", "run", "--steps", 1, *ON_SMALL)
    cli(*command)
    record = tmp_path / "run/run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"status": "interrupted"}))
    cli(*command, "engine.checkpoint_seconds=7")
    assert json.loads(record.read_text())["settings"]["engine"]["checkpoint_seconds"] == 7
