"""Every rlzoo command that the docs show runs, in its page's order and at a small size, or at least parses."""

import re
from importlib import import_module

import pytest
import tyro
from support import ROOT, commands, words_of

from rlzoo.api.choices import SuiteChoices
from rlzoo.cli.main import COMMANDS, _gathered, main

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALLER = ["rollout.prompts=2", "evaluation.problems=4", "evaluation.probes=0", "seeds=1", "algorithms=grpo"]
# What needs a large model, a cluster, a data set from the hub, hours, the checkout itself or a reader's own files.
ONLY_PARSED = re.compile(
    r"Qwen|\$\w|gsm8k|--ray-address|--suite (countdown|paper|standard-gpu)(?!.*--dry-run)|--follow"
    r"|--publish|--verify|--beside|rlzoo (reproduce|preflight)|rlzoo submit|gmpo-tis"
    r"|train\.log|logs/|broken\.py|safetensors|\.pt\b"
)
DOWNLOADS = "HuggingFaceTB"


def blocks(page):
    """Each fenced block's language and text, and the file that the sentence before it names."""
    for before, language, text in re.findall(r"((?:.+\n)*)\n?```(\w*)\n((?s:.*?))```", page.read_text()):
        named = re.search(r"(?:[Tt]his|is) `([\w-]+\.(?:py|csv|jsonl|toml))`", before)
        yield language, text, named and named[1]


def shown(page):
    return [command for language, text, _ in blocks(page) for command in commands(language, text)]


def parsed(name, *flags):
    options = import_module(f"rlzoo.cli.{COMMANDS[name][0]}").Options
    return tyro.cli(options, args=_gathered(flags), config=(tyro.conf.FlagCreatePairsOff,))


def test_every_command_is_shown_somewhere_and_every_one_shown_parses():
    listed = [words_of(command) for page in PAGES for command in shown(page)]
    assert {words[0] for words in listed} >= COMMANDS.keys()
    for words in listed:
        parsed(*words)


def cases():
    for page in PAGES:
        runnable = [command for command in shown(page) if not ONLY_PARSED.search(command.replace("tests/logs/", ""))]
        for downloads in (False, True):
            if chosen := [command for command in runnable if (DOWNLOADS in command) == downloads]:
                marks = [pytest.mark.download] * downloads
                yield pytest.param(page, chosen, marks=marks, id=page.name + "-hub" * downloads)


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    asked = SuiteChoices.changes

    def smaller(choices):
        steps = [] if choices.steps or getattr(choices, "fork", None) else ["steps=2"]
        real = ["rollout.group_size=2", "rollout.max_tokens=8"] if choices.model else []
        return [*steps, *asked(choices), *([] if getattr(choices, "dry_run", False) else SMALLER), *real]

    monkeypatch.setattr(SuiteChoices, "changes", smaller)


@pytest.mark.parametrize(("page", "chosen"), list(cases()))
def test_a_pages_commands_run(page, chosen, tmp_path, small):
    for _, text, name in blocks(page):
        if name:
            (tmp_path / name).write_text(text)
    for command in chosen:
        assert main(words_of(command)) == 0, command
