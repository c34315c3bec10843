"""Training problems that a test set holds too, whatever instruction wraps either."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix

from rlzoo.tasks.grading.gold import canonical
from rlzoo.tasks.problems import ASKS_FOR_A_FORMAT, Problem

_SENTENCE_END = re.compile(r"(?<=[.?!:])\s+|(?<=[\u3002\uff1f\uff01\uff1a])|\n")
_TYPESETTING = re.compile(r"\\[()\[\]]|[${}]")
_WORD = re.compile(r"[a-z]+|\d+|\S")
_LONGEST = 2**16


@dataclass(frozen=True)
class _Text:
    whole: str
    core: str
    """Without the instructions at either end. Both are words between spaces."""
    answer: object


def overlapping(training: Sequence[Problem], *tests: Sequence[Problem]) -> set[int]:
    """The positions in `training` whose question equals a test's, or holds it or lies in it with the same answer."""
    ours, theirs = _texts(training), [text for test in tests for text in _texts(test)]
    cores, essences = {text.core for text in theirs}, {problem.essence for test in tests for problem in test}
    if len({problem.essence for problem in training}) == 1 < len(training):
        essences = set()  # it is an instruction that all share
    found = {i for i, text in enumerate(ours) if text.core in cores or training[i].essence in essences}
    return found | {i for _, i in _within(theirs, ours)} | {i for i, _ in _within(ours, theirs)}


def _texts(problems: Sequence[Problem]) -> list[_Text]:
    asked = [problem.messages[-1][1][:_LONGEST] for problem in problems]
    # An instruction that ends every prompt may follow a question that has no full stop.
    shared = commonprefix([text[::-1] for text in asked])[::-1]  # noqa: RUF071
    ending = re.search(r"(?s) [A-Z]\S* \S+ .*", shared)
    cut = len(ending[0]) if ending and len(asked) > 1 else 0
    split = [_SENTENCE_END.split(f"{text[:-cut]}\n{text[1 - cut :]}" if cut else text) for text in asked]
    counts = Counter(sentence for sentences in split for sentence in set(sentences))

    def asks(sentence: str) -> bool:
        # A sentence with a number is more likely a template's than an instruction.
        common = max(2, len(problems) * (0.9 if re.search(r"\d", sentence) else 0.1))
        return bool(sentence.strip()) and counts[sentence] < common and not ASKS_FOR_A_FORMAT.search(sentence)

    texts = []
    for problem, sentences in zip(problems, split, strict=True):
        own = [index for index, sentence in enumerate(sentences) if asks(sentence)] or [0, len(sentences)]
        texts.append(_Text(_words(sentences), _words(sentences[own[0] : own[-1] + 1]), canonical(problem.answer)))
    return texts


def _words(sentences: Sequence[str]) -> str:
    return f" {' '.join(_WORD.findall(_TYPESETTING.sub(' ', ' '.join(sentences)).lower()))} "


def _within(parts: Sequence[_Text], wholes: Sequence[_Text]) -> Iterator[tuple[int, int]]:
    """The positions of each core and of each text that holds it. Only texts with its rarest word are searched."""
    answers, holders = {part.answer for part in parts}, defaultdict(list)
    for index, whole in enumerate(wholes):
        for word in set(whole.whole.split()) if whole.answer in answers else ():
            holders[whole.answer, word].append(index)
    for index, part in enumerate(parts):
        fewest = min((holders.get((part.answer, word), []) for word in part.core.split()), key=len, default=[])
        yield from ((index, holder) for holder in fewest if part.core in wholes[holder].whole)
