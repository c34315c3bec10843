"""State kept outside the state dict fails, wherever it hides, and sound uses of state pass."""

import re
import sys

import pytest
import torch
from peers import small_batch
from support import ROOT, trainer

import rlzoo
from rlzoo.objective.behaviour import behaviour
from rlzoo.objective.check.conformance import conformance
from rlzoo.objective.check.state import own_state
from rlzoo.objective.check.trials import trial_batch
from rlzoo.objective.samples import sample_lines

OPENING = """import collections, functools, itertools, logging, random, numpy, rlzoo, torch
from rlzoo.algorithms.grpo import GRPO
{top}
class Mine(GRPO):
    {member}
"""
RATE = "def rate_scale(self, batch): {}; return 1.0"
# No output depends on these, as with a counter that acts only after a million calls.
HIDDEN = {
    "self._calls": ("", "_calls: int = 0\n    " + RATE.format("self._calls += 1")),
    "self.last": ("", RATE.format("object.__setattr__(self, 'last', batch.step)")),
    "self.history": ("", "history: list = []\n    " + RATE.format("self.history.append(1)")),
    "self.seen": (
        "",
        "@functools.cached_property\n    def seen(self): return []\n    " + RATE.format("self.seen.append(1)"),
    ),
    "Mine.tripped": ("", RATE.format("type(self).tripped = True")),
    "the global CALLS": ("CALLS = 0", RATE.format("global CALLS; CALLS += 1")),
    "the global MEAN": ("MEAN = torch.zeros(())", RATE.format("MEAN.data.add_(1)")),
    "the global TABLE": ("TABLE = numpy.zeros(3)", RATE.format("TABLE[0] += 1")),
    "the global RECENT": ("RECENT = collections.deque(maxlen=2)", RATE.format("RECENT.append(batch.step)")),
    "the global TICKS": ("TICKS = itertools.count()", RATE.format("next(TICKS)")),
    "the global STREAM": ("STREAM = (i for i in range(10**9))", RATE.format("next(STREAM)")),
    "the global DICE": ("DICE = random.Random(0)", RATE.format("DICE.random()")),
    "the global LOTS": ("LOTS = torch.Generator()", RATE.format("torch.rand(1, generator=LOTS)")),
    "the global BOX": ("class Box: __slots__ = ('n',)\nBOX = Box()", RATE.format("BOX.n = batch.step")),
    "note.calls": ("def note(): note.calls = 1", RATE.format("note()")),
    "closure of tick": (
        "def make(n):\n    def tick(): nonlocal n; n += 1\n    return tick\nf = make(0)",
        RATE.format("f()"),
    ),
    "default argument of rate_scale": ("", "def rate_scale(self, batch, seen=[]): seen.append(1); return 1.0"),
    "default argument of note": (
        "",
        "@staticmethod\n    def note(seen=[]): seen.append(1)\n    " + RATE.format("self.note()"),
    ),
    "the global LATE": ("LATE = []", RATE.format("batch.step > 5000 and LATE.append(1)")),
    "the global SPIKES": (
        "SPIKES = []",
        "def next_state(self, s, m): m['mismatch'] > 20 and SPIKES.append(1); return s",
    ),
    "the global REWARDS": ("REWARDS = []", "def advantages(self, r): REWARDS.append(r); return r"),
    "the global SHAPED": ("SHAPED = set()", "def shape_rewards(self, r, n, limit): SHAPED.add(limit); return r"),
}
OUT_OF_REACH = {
    "the rate changes": "def rate_scale(self, batch): cell().append(1); return 1 / len(cell())",
    "the state changes": "def next_state(self, state, metrics): cell().append(1); return {'n': len(cell())}",
    "the advantage changes": "def rescale_advantages(self, a, n): cell().append(1); return a / len(cell())",
}
SOUND = [
    ("@functools.cache\ndef table(n): return torch.arange(n)", RATE.format("table(batch.step % 7)")),
    ("", "@functools.cached_property\n    def table(self): return torch.ones(3)\n    " + RATE.format("self.table")),
    ("LOG, LOTS, NAN = logging.getLogger('mine'), torch.Generator(), float('nan')", RATE.format("LOG.debug('step')")),
    ("START = {'lengths': []}", "def initial_state(self): return START\n"
     "    def next_state(self, state, metrics): state['lengths'].append(metrics['length']); return state"),
    ("", "def initial_state(self): return {'n': 0}\n"
     "    def next_state(self, s, m): return {'n': m['state/n'] + m.get('accuracy', 0) + (m['kl_to_base'] or 0)}"),
    ("", "@torch.no_grad()\n    " + RATE.format("import warnings; warnings.warn('careful', ImportWarning)")),
]  # fmt: skip
CAUTIOUS = """import rlzoo
class Cautious(rlzoo.RatioObjective):
    needs_entropy = True
    def initial_state(self): return {"scale": 1.0}
    def next_state(self, state, metrics): return {"scale": state["scale"] * (0.5 if metrics["mismatch"] > 1 else 1)}
    def rate_scale(self, batch): return batch.state["scale"]
    def surrogate(self, batch): return self.ratio(batch) * batch.advantage + 0.01 * batch.entropy
"""


def written(folder, top, member):
    (folder / "mine.py").write_text(OPENING.format(top=top, member=member))
    return rlzoo.algorithm(folder / "mine.py")


def faults(algorithm):
    return {each.rule: each.detail for each in conformance(algorithm) if not each.passed}


@pytest.mark.parametrize("place", HIDDEN)
def test_hidden_state_is_found_and_named(place, tmp_path):
    algorithm = written(tmp_path, *HIDDEN[place])
    behaviour(algorithm, 40)  # a run's earlier calls must not hide it
    assert place in next(own_state(algorithm, 0))


@pytest.mark.parametrize("fault", OUT_OF_REACH)
def test_state_out_of_reach_shows_in_a_repeated_run(fault, tmp_path):
    algorithm = written(tmp_path, "@functools.cache\ndef cell(): return []", OUT_OF_REACH[fault])
    assert next(own_state(algorithm, 0)).startswith(fault)


def test_state_in_a_helper_module_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "tally.py").write_text("calls = 0\n")
    algorithm = written(tmp_path, "import tally", RATE.format("tally.calls += 1"))
    assert faults(algorithm)["own_state"].startswith("tally.calls changes")
    assert sys.modules.pop("tally").calls == 0


@pytest.mark.parametrize(("top", "member"), SOUND)
def test_caches_constants_and_the_state_itself_pass(top, member, tmp_path):
    assert faults(written(tmp_path, top, member)) == {}


def test_a_sound_stateful_algorithm_passes(cli, tmp_path):
    (tmp_path / "cautious.py").write_text(CAUTIOUS)
    assert cli.json("check", "cautious.py")["passed"]


def test_the_guides_stateful_example_passes(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/writing-algorithms.md").read_text(), re.DOTALL)
    (tmp_path / "guide.py").write_text(next(block for block in blocks if "def next_state" in block))
    assert faults(rlzoo.algorithm(tmp_path / "guide.py")) == {}


def test_the_check_leaves_the_algorithm_and_the_generator_as_they_were(tmp_path):
    member = "def rate_scale(self, batch): CALLS.append(torch.rand(())); return len(CALLS)"
    algorithm, generator = written(tmp_path, "CALLS = []", member), torch.get_rng_state()
    assert "own_state" in faults(algorithm)
    assert torch.equal(generator, torch.get_rng_state())
    assert algorithm.rate_scale(small_batch([[0]], [1])) == 1


def test_an_imagined_line_has_every_metric_of_a_real_one():
    real = trainer("dapo+tis+surge-decay", "quantized", "evaluation.every=0", "engine.replay=r3")
    (imagined,) = sample_lines(real.algorithm, trial_batch(real.algorithm, 0), range(1, 2))
    assert real.step().keys() - imagined.keys() == set()
