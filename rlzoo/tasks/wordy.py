"""The wordy task: add a few numbers modulo 23, one at a time and in any order, with chatter in between.

    prompt    <s> 7 19 4 :
    response  19 s19 w3 w41 7 s3 4 s7 w12 = s7 </s>

Only the last three tokens are rewarded. The free order keeps entropy alive, and the filler words vary
the length and supply unlikely tokens. `wordy-long` has 14 to 19 numbers in place of 3 to 6.
"""

import hashlib
import random
from collections.abc import Sequence
from itertools import accumulate
from itertools import count as count_from

import numpy as np

from rlzoo.seeding import derive
from rlzoo.tasks.task import Graded, Prompt, Task, Tokens

MODULUS, FILLERS, SIZES = 23, 61, range(3, 7)
PAD, BOS, EOS, COLON, EQUALS = range(5)
FIRST_NUMBER = 5
FIRST_SUM = FIRST_NUMBER + MODULUS
FIRST_FILLER = FIRST_SUM + MODULUS
WORDS = (
    *("<pad>", "<s>", "</s>", ":", "="),
    *(str(n) for n in range(MODULUS)),
    *(f"s{n}" for n in range(MODULUS)),
    *(f"w{n}" for n in range(FILLERS)),
)

_FILLER_CHANCE, _LONGEST_DEMONSTRATION = 0.55, 38
_ZIPF = list(accumulate(rank**-1.3 for rank in range(1, FILLERS + 1)))
# Each filler has its own ranking of the next one; the last ranking opens a run of them.
_SUCCESSORS = [sorted(range(FILLERS), key=lambda word: derive("filler", last, word)) for last in range(FILLERS + 1)]


def is_held_out(numbers: Sequence[int]) -> bool:
    # By the set, since a reordered training problem would be no test.
    return derive("held out", *sorted(numbers)) % 8 == 0


def _problem(sizes: range, held_out: bool, *key: int | str) -> Prompt:
    rng = random.Random(derive(*key))
    numbers = rng.sample(range(MODULUS), rng.choice(sizes))
    while is_held_out(numbers) != held_out:
        numbers = rng.sample(range(MODULUS), len(numbers))
    return Prompt((BOS, *(FIRST_NUMBER + n for n in numbers), COLON), str(sum(numbers) % MODULUS))


def demonstration(prompt: Prompt, rng: random.Random, slip: float, longest: int = _LONGEST_DEMONSTRATION) -> list[int]:
    """A worked response, in which each sum is replaced by a random one with chance `slip`."""
    numbers = [token - FIRST_NUMBER for token in prompt.ids[1:-1]]
    rng.shuffle(numbers)
    spare, total, tokens = longest - 2 * len(numbers) - 3, 0, []
    for number in numbers:
        total = rng.randrange(MODULUS) if rng.random() < slip else (total + number) % MODULUS
        tokens += [FIRST_NUMBER + number, FIRST_SUM + total]
        word = FILLERS
        while spare and rng.random() < _FILLER_CHANCE:
            word = rng.choices(_SUCCESSORS[word], cum_weights=_ZIPF)[0]
            tokens.append(FIRST_FILLER + word)
            spare -= 1
    return [*tokens, EQUALS, FIRST_SUM + total, EOS]


class WordyTask(Task):
    test_name = "held-out wordy sums"
    stop_ids = (EOS,)
    sizes = SIZES
    longest_demonstration = _LONGEST_DEMONSTRATION

    def __init__(self) -> None:
        super().__init__(len(WORDS))
        sample = (WORDS, self.training_prompts(0, 0, 64), self.test_prompts(64))
        self.fingerprint = hashlib.sha256(repr(sample).encode()).hexdigest()

    def training_prompts(self, seed: int, start: int, count: int) -> list[Prompt]:
        return [_problem(self.sizes, False, seed, "problem", index) for index in range(start, start + count)]

    def test_prompts(self, limit: int) -> list[Prompt]:
        distinct: dict[frozenset[int], Prompt] = {}
        for index in count_from():
            # About 18,000 short sets are held out; the cap keeps the search for new ones short.
            if len(distinct) == min(limit, 10_000):
                break
            prompt = _problem(self.sizes, True, "test", index)
            distinct.setdefault(frozenset(prompt.ids), prompt)
        return list(distinct.values())

    def grade(self, answers: Sequence[str], tokens: Tokens, lengths: Tokens) -> Graded:
        ending = np.take_along_axis(tokens, np.maximum(lengths[:, None] - [3, 2, 1], 0), axis=1)
        sums = FIRST_SUM + np.array(answers, dtype=np.int64)
        return Graded((ending[:, 0] == EQUALS) & (ending[:, 1] == sums) & (ending[:, 2] == EOS))

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(WORDS[token] if token < len(WORDS) else "?" for token in ids)


class LongWordyTask(WordyTask):
    """Responses are three times as long, and most of the difficulty is in using every number exactly once."""

    test_name = "held-out long wordy sums"
    sizes = range(14, 20)
    longest_demonstration = 94


TASKS: dict[str, type[WordyTask]] = {"wordy": WordyTask, "wordy-long": LongWordyTask}
"""The built-in tasks, by the name that `task.data` gives them."""
