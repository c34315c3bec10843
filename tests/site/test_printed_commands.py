"""Every rlzoo command that the published site prints runs, at a small size."""

import html
import re

import pytest
from support import ROOT, commands, words_of

from rlzoo.cli.main import main
from rlzoo.runs import suite
from rlzoo.runs.training import train

SMALL = {
    "steps": 2,
    "rollout": {"prompts": 2, "group_size": 8, "max_tokens": 8},
    "evaluation": {"every": 1, "problems": 4, "samples": 1, "probes": 0},
    "engine": {"portable": False},
}
# They change the checkout, so tests/cli/test_submit.py runs them in a copy.
IN_A_CHECKOUT = re.compile("rlzoo submit |--publish")


def printed(page):
    blocks = re.findall(r'<pre class="command"><code>(.*?)</code>', page.read_text(), re.DOTALL)
    return [command for block in blocks for command in commands("sh", html.unescape(block))]


PAGES = {page.stem: found for page in sorted((ROOT / "leaderboard").rglob("*.html")) if (found := printed(page))}


@pytest.fixture
def small(tmp_path, monkeypatch):
    def read(source, seen, whole=suite._read):
        values = whole(source, seen)
        return values if source == "countdown" else suite._merged(values, SMALL)

    def in_this_process(jobs, **_):
        for job in jobs:
            train(job)
        return []

    monkeypatch.chdir(tmp_path)
    suite.shipped_suite("standard")  # it is read once and kept, so that must come before it is made small
    monkeypatch.setattr(suite, "_read", read)
    monkeypatch.setattr("rlzoo.api.running.run_all", in_this_process)
    # Other tests draw the curves and check every algorithm, and here that would be most of the time.
    monkeypatch.setattr("rlzoo.api.benchmark.draw", lambda *_: None)
    monkeypatch.setattr("rlzoo.runs.training.failed_rules", lambda _: ())
    (tmp_path / "train.log").symlink_to(ROOT / "tests/logs/cases/slime_collapse.log")


def cut_down(command):
    """One seed, and on an entry's page one track."""
    command = re.sub(r"(--(?:seeds|tracks) \S+)(?: [^-\s]\S*)*", r"\1", command)
    if "--dry-run" in command:
        return command
    if command.startswith("rlzoo bench") and "--tracks" not in command and "--suite" not in command:
        command += " --tracks routing"
    return f"{command} --seeds 1" if re.match("rlzoo (bench|reproduce)(?!.*--seeds)", command) else command


def test_the_site_prints_commands_on_each_kind_of_page():
    assert PAGES.keys() >= {"advise", "use", "large-runs", "claims", "algorithm-tis"}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_commands_run(page, small):
    for command in PAGES[page]:
        if not IN_A_CHECKOUT.search(command):
            assert main(words_of(cut_down(command))) == 0, command
