"""Choices that stand in columns of their own: how they are posed, and which one a row's answer names."""

import re
import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from rlzoo.errors import UserError
from rlzoo.files.text import plain_name
from rlzoo.tasks.grading.choices import read_choice
from rlzoo.tasks.grading.final_answer import final_answer, normalise
from rlzoo.tasks.grading.gold import stated_answer
from rlzoo.tasks.printed import unprinted

CHOICE_KEYS = ("choices", "options", "answer_choices", "answer_options", "endings")
_SURE_PREFIXES, _OTHER_PREFIXES = ("option", "choice"), ("answer", "opt", "op", "")
_MARK = re.compile(r"(?<![^\s,;|])\(?([A-Za-z]|\d\d?)(?: ?\)[.:]?|[.:](?=\s))")
_READINGS = ("letters", "texts", "positions from 0", "positions from 1")
_NO_CHOICES = "If the column holds no choices, give --choices-column none."


@dataclass(frozen=True)
class Choices:
    texts: tuple[str, ...]
    labels: tuple[str, ...]
    """What the file calls each one: a capital letter or a number. The prompt always has letters."""

    def after(self, question: str) -> str:
        """The question with its choices, unless it lists them itself."""
        lettered, held = list(zip(ascii_uppercase, self.texts, strict=False)), _spelling(question)
        if all(_spelling(f"{letter} {text}") in held for letter, text in lettered):
            return question
        return "\n".join([question, "", *(f"({letter}) {text}" for letter, text in lettered)])

    def places(self, answer: str) -> dict[str, int | None]:
        """The choice that the answer names under each way of reading it."""
        answer = answer.strip()
        marked, number = _letter_of(answer, self.texts), re.fullmatch(r"\(?([0-9]{1,2})(?:\.0)?\)?", answer)
        label = number[1] if number else marked
        named = self.labels.index(label) if label in self.labels else None
        if named is None and marked:
            named = ascii_uppercase.index(marked)
        # Where the file numbers its choices, those numbers settle what a number means.
        counted = int(number[1]) if number and not self.labels[0].isdigit() else None
        found = (named, _place_of_text(answer, self.texts), counted, None if counted is None else counted - 1)
        places = range(len(self.texts))
        return {reading: place if place in places else None for reading, place in zip(_READINGS, found, strict=True)}

    def names(self, answer: str) -> bool:
        return any(place is not None for place in self.places(answer).values())


def named_as_choices(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """One column, or a column for each choice, whose names say that they hold choices."""
    yield from ((key,) for key in CHOICE_KEYS if key in names)
    yield from _series(names, _SURE_PREFIXES)


def shaped_as_choices(row: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """Columns that only may: a, b and c could as well be the numbers of a sum, and a list could be of tags."""
    yield from _series(list(row), _OTHER_PREFIXES)
    for name, cell in row.items():
        held = unprinted(cell, lists=True)
        if isinstance(held, list | Mapping) or (isinstance(held, str) and _marks_in(held)[1:]):
            yield (name,)


def lists_choices(question: str) -> bool:
    return {"A", "B"} <= {
        mark.upper() for mark in re.findall(r"(?<![A-Za-z])[ABab](?= ?[).:\]}、\uff09\uff0e])", question)
    }


def _series(names: Sequence[str], prefixes: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for stem in (prefix + gap for prefix in prefixes for gap in ("_", "")):
        for endings in (ascii_lowercase, *((range(26), range(1, 27)) if stem else ())):
            if (keys := tuple(takewhile(names.__contains__, (f"{stem}{ending}" for ending in endings))))[1:]:
                yield keys


def choices_in(cells: Mapping[str, Any]) -> Choices | None:
    """From one cell, or from a cell for each choice. None where they are empty, as for an open question."""
    values = list(cells.values())
    held = unprinted(values[0], lists=True) if len(values) == 1 else values
    labels, items = _labelled(held)
    texts = ["" if item is None or item != item else str(item).strip() for item in items]
    while texts and not texts[-1]:
        texts.pop()
    if not texts:
        return None
    if not labels and (marks := _marks_of(texts)):
        labels, texts = [mark[1] for mark in marks], [mark.string[mark.end() :].strip() for mark in marks]
    labels = [label.upper() for label in labels or ascii_uppercase][: len(texts)]
    nested = any(isinstance(item, list | Mapping) for item in items)
    if nested or not all(texts) or not 2 <= len(texts) == len(labels) or not _in_sequence(labels):
        raise UserError(
            f"{reprlib.repr(held)} under {', '.join(cells)} is not 2 to 26 choices. Write them as a list, or as "
            f"'A) first B) second'. {_NO_CHOICES}"
        )
    return Choices(tuple(texts), tuple(labels))


def reading_of(source: str, keys: Sequence[str], rows: Sequence[tuple[Choices, str]]) -> str:
    """The way of reading a file's answers that fits most rows. One row's 2 could be a text or either position."""
    places = [choices.places(answer) for choices, answer in rows]
    fitting = Counter({reading: sum(each[reading] is not None for each in places) for reading in _READINGS})
    best, *tied = (reading for reading in _READINGS if fitting[reading] == max(fitting.values()))
    for rival in tied:
        for (_, answer), each in zip(rows, places, strict=True):
            if None not in (each[best], each[rival]) and each[best] != each[rival]:
                raise UserError(
                    f"{source}: answers such as {reprlib.repr(answer)} could be the {best} or the {rival} of the "
                    f"choices under {', '.join(keys)}. Write each answer as its choice's letter, such as (A)."
                )
    return best


def gold_choice(answer: str, choices: Choices, reading: str, letters_only: bool) -> str:
    """The choice's letter. Where the file names it in another way, its text follows, so that either is right."""
    places = choices.places(answer)
    used = next((each for each in (reading, "letters", "texts") if places[each] is not None), None)
    if used is None or (place := places[used]) is None:
        raise UserError(
            f"the answer {reprlib.repr(answer)} names none of the {len(choices.texts)} choices. "
            f"Write it as its choice's letter. {_NO_CHOICES}"
        )
    letter, text = ascii_uppercase[place], choices.texts[place]
    both = f"({letter}) {text}"
    if letters_only or answer.strip().strip("().").upper() == letter or not read_choice(both) or final_answer(both):
        return letter
    # A text that could pass for another choice would reward that one too.
    return both if [_value(each) for each in choices.texts].count(_value(text)) == 1 else letter


def _labelled(held: Any) -> tuple[list[str], list[Any]]:
    """The labels, if the cell has them apart from the choices, and the choices."""
    if isinstance(held, list | tuple) and held and all(isinstance(each, Mapping) for each in held):
        records = [{plain_name(key): value for key, value in each.items()} for each in held]
        held = {key: [each.get(key) for each in records] for key in records[0]}
    if isinstance(held, Mapping):
        named = {plain_name(key).strip("().:"): value for key, value in held.items()}
        texts = next((named[key] for key in ("text", "value", "content") if key in named), None)
        if isinstance(texts, list):
            labels = named.get("label") or named.get("key")
            return list(map(str, labels)) if isinstance(labels, list) else [], texts
        labels = sorted(named, key=lambda label: (len(label), label))
        return labels, [named[label] for label in labels]
    if isinstance(held, str):
        return _from_text(held)
    return [], list(held) if isinstance(held, list | tuple) else [held]


def _from_text(text: str) -> tuple[list[str], list[Any]]:
    lines = [line for line in text.splitlines() if line.strip()]
    if lines[1:] and (marks := _marks_of(lines)) and len(marks) == len(_marks_in(text)):
        return [], lines
    if (marks := _marks_in(text))[1:]:
        ends = [*(mark.start() for mark in marks[1:]), len(text)]
        texts = [text[mark.end() : end].strip().rstrip(",;| ") for mark, end in zip(marks, ends, strict=True)]
        return [mark[1] for mark in marks], texts
    # Not at commas, which choices often hold.
    return [], lines if lines[1:] else text.split(" | " if " | " in text else ";")


def _marks_in(text: str) -> list[re.Match[str]]:
    """The labels that count up from the start of the text, each written as the first one is."""
    marks: list[re.Match[str]] = []
    for mark in _MARK.finditer(text := text.rstrip()):
        if not marks and text[: mark.start()].strip():
            break
        alike = not marks or mark[0].replace(mark[1], marks[0][1]) == marks[0][0]
        if alike and len(marks) < 26 and _in_sequence([each[1] for each in (*marks, mark)]):
            marks.append(mark)
    return marks


def _marks_of(texts: Sequence[str]) -> list[re.Match[str]]:
    """The label that each text begins with, if all do."""
    marks = [mark for text in texts if (mark := _MARK.match(text))]
    return marks if len(marks) == len(texts) and _in_sequence([mark[1] for mark in marks]) else []


def _in_sequence(labels: Sequence[str]) -> bool:
    sequences = (ascii_uppercase, ascii_lowercase, map(str, range(26)), map(str, range(1, 27)))
    return any(list(labels) == list(sequence)[: len(labels)] for sequence in sequences)


def _letter_of(answer: str, texts: Sequence[str]) -> str | None:
    """That of "B", of "(B) 15" where B's text is 15, and of a worked solution that ends in either."""
    if bare := re.fullmatch(r"\(?([A-Za-z])\)?\.?", answer):
        return bare[1].upper()
    if answer.isdigit() or (choice := read_choice(stated_answer(answer) or answer)) is None:
        return None
    place = ascii_uppercase.index(choice.letter)
    return choice.letter if not choice.text or _value(choice.text) in map(_value, texts[place : place + 1]) else None


def _place_of_text(answer: str, texts: Sequence[str]) -> int | None:
    if answer in texts:
        return texts.index(answer)
    wanted = _value(stated_answer(answer) or answer)
    alike = [place for place, text in enumerate(texts) if _value(text) == wanted]
    return alike[0] if len(alike) == 1 else None


def _value(text: str) -> list[str]:
    """Equal for texts that differ only in typography, units, case or the order of a list."""
    return sorted(normalise(text[:2000]).casefold().replace(" ", "").split(","))


def _spelling(text: str) -> str:
    return re.sub(r"\\(?:text|math)[a-z]*|[\W_]", "", text).casefold()
