"""The work that both trainers are timed on. It imports neither."""

import json
import random
import resource
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

START = Path(__file__).parent.parent / "start"
LEARNING_RATE = 1e-5


@dataclass(frozen=True)
class Work:
    model: str
    prompts: int
    group: int
    tokens: int
    updates: int
    warm_up: int
    cycles: int
    rounds: int

    @property
    def is_start(self) -> bool:
        return self.model == str(START)

    def prompt(self, index: int) -> str:
        rng = random.Random(index)
        if self.is_start:
            return " ".join(["<s>", *map(str, rng.sample(range(23), rng.randint(3, 6))), ":"])
        boxes, pens, more = rng.sample(range(10, 100), 3)
        facts = f"{boxes} boxes hold {pens} pens each, and {more} more pens lie loose."
        return f"{facts} How many pens are there in all? Answer:"

    def report(self, cycles: list[dict[str, float]]) -> None:
        """Each cycle has `total`, `sampling`, `scoring` and `updating`, in seconds of CPU time."""
        if len(cycles) < self.warm_up + self.cycles:
            sys.exit(f"Only {len(cycles)} cycles ran.")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        print(json.dumps([each | {"peak_gb": peak} for each in cycles[self.warm_up : self.warm_up + self.cycles]]))


_REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOE = {"num_hidden_layers": 4, "hidden_size": 1024, "intermediate_size": 512}
MOE |= {"num_attention_heads": 16, "num_key_value_heads": 8, "num_local_experts": 32, "num_experts_per_tok": 8}
"""Four of the 24 layers of Granite 3.1 1B-A400M, whose training would not fit a laptop. Its weights are random."""
WORKS = {
    "start": Work(str(START), prompts=16, group=8, tokens=18, updates=4, warm_up=3, cycles=12, rounds=3),
    "short": Work(_REAL, prompts=2, group=8, tokens=24, updates=2, warm_up=1, cycles=2, rounds=1),
    "long": Work(_REAL, prompts=1, group=8, tokens=512, updates=2, warm_up=1, cycles=2, rounds=1),
    "moe": Work(str(Path(gettempdir(), "rlzoo-speed-moe")), 2, 8, tokens=24, updates=2, warm_up=1, cycles=2, rounds=1),
}


def chosen() -> Work:
    """The command line names it."""
    return next((WORKS[word] for word in sys.argv if word in WORKS), WORKS["start"])


def rewards(count: int) -> list[float]:
    """Half of every group is right, so that no advantage is zero and nothing can be skipped."""
    return [float(index % 2) for index in range(count)]
