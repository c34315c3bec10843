"""The work that both trainers are timed on. It imports neither."""

import json
import random
import sys
from pathlib import Path

START = Path(__file__).parent.parent / "start"
PROMPTS, GROUP, TOKENS, UPDATES = 16, 8, 18, 4
LEARNING_RATE = 1e-5
WARM_UP, CYCLES = 3, 12


def prompt_words(index: int) -> list[str]:
    rng = random.Random(index)
    return ["<s>", *map(str, rng.sample(range(23), rng.randint(3, 6))), ":"]


def rewards(count: int) -> list[float]:
    """Half of every group is right, so that no advantage is zero and nothing can be skipped."""
    return [float(index % 2) for index in range(count)]


def report(cycles: list[dict[str, float]]) -> None:
    """Each cycle has `total`, `sampling`, `scoring` and `updating`, in seconds."""
    if len(cycles) < WARM_UP + CYCLES:
        sys.exit(f"Only {len(cycles)} cycles ran.")
    print(json.dumps(cycles[WARM_UP : WARM_UP + CYCLES]))
