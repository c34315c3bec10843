"""Small runs and models for the tests."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import rlzoo
from rlzoo.cli.main import main
from rlzoo.engine.embedded.backend import embedded_backend
from rlzoo.engine.experience import Experience
from rlzoo.engine.loop import Trainer
from rlzoo.engine.models.load_model import load_model, model_folder
from rlzoo.engine.models.rollout import Request
from rlzoo.engine.settings import EngineSettings
from rlzoo.runs.suite import load_suite
from rlzoo.seeding import sequence_seeds
from rlzoo.tasks.wordy import EOS, WordyTask

ROOT = Path(__file__).parent.parent
START = model_folder("start")
SUITE = str(ROOT / "tests/small.toml")
SMALL = ("rollout.prompts=4", "evaluation.problems=8", "evaluation.probes=4", "engine.device=cpu")
ON_SMALL = ("--suite", SUITE, "--set", *SMALL)


def shared_file(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} comes from another repository, and is absent")
    return path


def start_model(compiled=True):
    return load_model(START, EngineSettings(compiled=compiled, device="cpu"))


def trainer(spec="grpo", track="quantized", *changes, seed=0, loaded=None):
    settings = load_suite(SUITE, [*SMALL, *changes]).run_settings(track, seed)
    backend = embedded_backend(loaded or load_model(START, settings.engine), settings)
    return Trainer(rlzoo.algorithm(spec), WordyTask(), backend, settings)


def request(prompts=4, group=4, **changes):
    ids = [prompt.ids for prompt in WordyTask().test_prompts(prompts)]
    return replace(Request(ids, group, sequence_seeds(prompts * group, 0), 40, (EOS,)), **changes)


def experience(learner, rollout, replay=None):
    """A mini-batch whose old log-probs are off the current ones, with some advantages at zero."""
    generator = torch.Generator().manual_seed(0)
    old = learner.logprobs(rollout, replay).logp + 0.2 * torch.randn(rollout.logp.shape, generator=generator)
    advantages = torch.randn(len(rollout), generator=generator) * (torch.arange(len(rollout)) % 3 > 0)
    return Experience(rollout, rollout.mask, advantages, old, rollout.logp, replay)


def assert_near(got, wanted, tolerance=1e-4):
    """Relative to the whole of `wanted`, which must not be zero."""
    assert (got - wanted).norm() < tolerance * wanted.norm()


class Command:
    """Runs `rlzoo ...` in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words, status=0):
        code, printed = main(list(map(str, words))), self._capsys.readouterr()
        assert code == status, printed.err
        return printed

    def json(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).out)

    def refusal(self, *words):
        return self(*words, status=2).err


def commands(language, text):
    for line in text.replace("\\\n", " ").splitlines() if language in ("sh", "bash", "console", "") else ():
        if re.match(r"(\$ )?rlzoo [a-z]", line):
            yield from (each.strip() for each in line.removeprefix("$ ").split(" && "))


def words_of(command):
    return shlex.split(re.split(r" [>|&]", command)[0], comments=True)[1:]
