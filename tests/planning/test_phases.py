"""Settings that a long run wants: timings in its metrics, and an evaluation of its own length and temperature."""

import sys
from dataclasses import replace

import pytest
import torch
from support import trainer

from rlzoo.engine.phases import peak_gb

PHASES = ("sampling", "scoring", "updating", "syncing", "evaluating")


def test_timings_are_added_on_request_and_change_nothing_else():
    plain, timed = (trainer("grpo", "quantized", "optimiser.epochs=2", f"engine.timings={on}") for on in (False, True))
    for phases in (PHASES, PHASES[:-1]):
        wanted, got = plain.step(), timed.step()
        assert {name: value for name, value in got.items() if "/" not in name} == wanted
        assert {name for name in got if name.startswith("seconds/")} == {f"seconds/{phase}" for phase in phases}
        tokens = [got[f"tokens_per_second/{phase}"] * got[f"seconds/{phase}"] for phase in phases[:3]]
        assert tokens == pytest.approx([32 * got["length"] * passes for passes in (1, 1, 2)])
        assert ("tokens_per_second/evaluating" in got) == ("evaluating" in phases)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_each_phase_has_its_own_peak():
    cpu = torch.device("cpu")
    peak_gb(cpu)
    torch.ones(50_000_000)
    assert peak_gb(cpu) - peak_gb(cpu) == pytest.approx(0.2, abs=0.05)


def test_accuracy_alone_takes_the_evaluations_temperature_and_length(monkeypatch):
    run, asked = trainer("grpo", "quantized", "evaluation.temperature=0.6", "evaluation.max_tokens=60"), []
    for side in (run.backend.evaluator, run.backend.sampler):
        monkeypatch.setattr(side, "generate", lambda each, plain=side.generate: asked.append(each) or plain(each))
    run.step()
    # The test problems, the probes, and the step's own prompts.
    assert [(each.temperature, each.max_tokens, each.group_size) for each in asked] == [
        (0.6, 60, 2),
        (1, 40, 1),
        (1, 40, 8),
    ]


def test_a_sampler_is_told_the_very_request_that_comes_next(monkeypatch):
    run, told, asked = trainer("grpo", "quantized", "steps=3"), [], []
    run.backend, plain = replace(run.backend, sample_ahead=told.append), run.backend.sampler.generate
    monkeypatch.setattr(run.backend.sampler, "generate", lambda each: asked.append(each) or plain(each))
    for _ in range(3):
        run.step()
    assert [(each.prompts, each.seeds.tolist()) for each in told] == [(a.prompts, a.seeds.tolist()) for a in asked[1:]]
