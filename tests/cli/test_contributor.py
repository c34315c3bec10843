"""Writing an algorithm's file, and the mistakes that it may hold."""

import re
import subprocess
import sys

import pytest
import rlzoo.algorithms
from support import ON_SMALL, ROOT


@pytest.mark.parametrize(("kind", "lines"), [("objective", 21), ("correction", 20), ("rate", 30)])
def test_a_new_file_is_short_and_passes(kind, lines, cli, tmp_path):
    cli("new", "mine", "--kind", kind)
    assert len((tmp_path / "mine.py").read_text().splitlines()) <= lines
    assert re.search(r"(?s)Conformance of mine.py.*pass", cli("check", "mine.py").out)
    assert "exists already" in cli.refusal("new", "mine")


@pytest.mark.parametrize("broken", ["batch.advantge", "batch.advantage +"])
def test_an_error_points_at_the_authors_line(broken, cli, tmp_path):
    cli("new", "mine")
    path = tmp_path / "mine.py"
    path.write_text(path.read_text().replace("batch.advantage", broken))
    for command in (("check", "mine.py"), ("train", "mine.py", *ON_SMALL)):
        assert "mine.py:19:" in cli.refusal(*command)


@pytest.mark.parametrize("hook", ["surrogate(self, batch)", "next_state(self, state, metrics)", "rate_scale(self, b)"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("sys.exit(0)", "called exit(0)"),
        ("time.sleep(1e6)", "did not return within"),
        ("bytearray(10**18)", "more memory"),
        ("return None", "None"),
    ],
)
def test_a_hook_that_never_answers_is_named(hook, body, cause, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("RLZOO_CALL_SECONDS", "1" if "sleep" in body else "60")
    parent = "import sys, time\nfrom rlzoo.algorithms.grpo import GRPO\n"
    (tmp_path / "mine.py").write_text(f"{parent}class Mine(GRPO):\n    def {hook}: {body}\n")
    refusal = cli.refusal("check", "mine.py")
    assert "mine.py:4" in refusal
    assert cause in refusal


def test_a_file_that_exits_as_it_loads_is_named(cli, tmp_path):
    (tmp_path / "mine.py").write_text("import sys\nsys.exit(0)\n")
    assert "mine.py:2: it called exit(0)" in cli.refusal("check", "mine.py")


def test_the_list_shows_rate_rules_and_labels_controls(cli):
    listed = {each["name"]: each for each in cli.json("list")["algorithms"]}
    controls = {name for name, each in listed.items() if each["control"]}
    assert controls == {"distortion", "noise", "runaway-mask", "frozen", "slow"}
    assert listed["surge-decay"]["kind"] == "rate rule, on grpo"
    assert "control: rate rule, on grpo | A tenth of the learning rate" in cli("list", "--markdown").out


@pytest.mark.parametrize("edit", ["", "    is_high: float = 3\n"], ids=["same", "edited"])
def test_a_files_runs_are_kept_when_the_same_code_is_installed(edit, cli, tmp_path):
    (tmp_path / "tis.py").write_text((ROOT / "algorithms/tis.py").read_text() + edit)
    words = ("--tracks", "quantized", "--seeds", 1, "--out", "runs", *ON_SMALL)
    cli("bench", "tis.py", *words)
    assert ("1 runs of up to" in cli("bench", "tis", *words).err) == bool(edit)
    assert set(rlzoo.load_results("runs").scores.algorithm) == ({"tis", "tis.py"} if edit else {"tis"})


def test_an_entry_point_adds_an_algorithm(cli, tmp_path):
    cli("new", "plugged")
    (tmp_path / "plugged-1.dist-info").mkdir()
    (tmp_path / "plugged-1.dist-info/METADATA").write_text("Name: plugged\nVersion: 1\n")
    (tmp_path / "plugged-1.dist-info/entry_points.txt").write_text("[rlzoo.algorithms]\nfrom-afar = plugged\n")
    done = subprocess.run([sys.executable, "-m", "rlzoo", "check", "from-afar+tis", "--json"], capture_output=True)
    assert b'"passed": true' in done.stdout
