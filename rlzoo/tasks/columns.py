"""Which of a row's columns is the question and which the answer, and what they hold."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from rlzoo.errors import UserError
from rlzoo.files.text import MAX_LINE_CHARACTERS, plain_name
from rlzoo.tasks.grading.gold import as_asked, canonical, gold_answer, stated_answer
from rlzoo.tasks.multiple_choice import (
    Choices,
    choices_in,
    gold_choice,
    lists_choices,
    named_as_choices,
    reading_of,
    shaped_as_choices,
)
from rlzoo.tasks.printed import unprinted
from rlzoo.tasks.settings import TaskSettings

Messages = tuple[tuple[str, str], ...]
Row = Mapping[str, Any]

QUESTION_KEYS = ("prompt", "problem", "question", "query", "messages")
ANSWER_KEYS = (
    "reward_model",
    "answer",
    "final_answer",
    "expected_answer",
    "ground_truth",
    "gold",
    "label",
    "target",
    "solution",
)
SYSTEM_KEYS = ("system", "system_prompt", "system_message")

_VAGUE = ("label", "target")  # as often a topic or a mark as an answer


def column_names(settings: TaskSettings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Where a question and an answer may stand, the likeliest first."""
    question, answer = plain_name(settings.question_column or ""), plain_name(settings.answer_column)
    return (question,) if question else QUESTION_KEYS, {"auto": ANSWER_KEYS, "none": ()}.get(answer, (answer,))


_plain = lru_cache(maxsize=1024)(plain_name)


def by_plain_name(row: Row) -> dict[str, Any]:
    return {_plain(key): value for key, value in row.items()}


class Columns:
    """Reads rows whose names are plain, and remembers which columns it took."""

    def __init__(self, source: str, sample: Sequence[Row], settings: TaskSettings) -> None:
        self._questions, self._answers = column_names(settings)
        self._chosen = len(self._answers) == 1
        if not self._answers and not settings.reward:
            raise UserError("Without a column of answers, nothing can be graded. Give a --reward, or name the column.")
        self._names = list(dict.fromkeys(name for row in sample for name in row))
        self._used: dict[str, dict[str, None]] = {"question": {}, "choices": {}, "system message": {}, "answer": {}}
        self.has_answers = any(key.partition(".")[0] in self._names or key in self._names for key in self._answers)
        needs_answer = self._chosen or not settings.reward
        for what, keys in (("question", self._questions), *[("answer", self._answers)] * needs_answer):
            if sample and not any(key in row or _filled(row, [key]) for row in sample for key in keys):
                raise UserError(
                    f"{source} has no {what} under {', '.join(keys)}. Its "
                    f"columns are {', '.join(self._names[:40])}. Name the right one with --{what}-column."
                )
        for what, rivals in (("question", self._rival_questions), ("answer", self._rival_answers)):
            pairs = [pair for row in sample if (pair := rivals(row))]
            if 2 * len(pairs) > len(sample):
                raise UserError(
                    f"{source}: the columns {pairs[0][0]} and {pairs[0][1]} say different things, and either could be "
                    f"the {what}. Name the right one with --{what}-column."
                    + (" --instruction adds a text to every question." if what == "question" else "")
                )
        self._choice_keys = self._find_choices(source, sample, settings)
        self._reading = reading_of(source, self._choice_keys, self._keyed(sample, self._choice_keys))
        # Math-Verify would not know that "(B) 15" and "B" agree.
        self._letters_only = settings.grader != "rlzoo"

    def messages(self, row: Row) -> Messages:
        key, question = self._take(row, self._questions, "question")
        turns = unprinted(question)
        turns = [turns] if isinstance(turns, Mapping) else turns
        if isinstance(question, str) and not (isinstance(turns, list) and "content" in by_plain_name(turns[0])):
            turns = [{"content": question}]
        turns = [by_plain_name(turn) for turn in turns if isinstance(turn, Mapping)] if isinstance(turns, list) else []
        if not turns or not all(isinstance(turn.get("content"), str) for turn in turns):
            raise UserError("the question must be text, or a list of messages with a role and content.")
        if any(len(turn["content"]) > MAX_LINE_CHARACTERS for turn in turns):
            raise UserError(f"the question is over the limit of {MAX_LINE_CHARACTERS:,} characters.")
        if len(turns) > 1 and turns[-1].get("role") == "assistant":
            turns.pop()  # a worked solution, which would give the answer away
        if turns[-1].get("role") == "system" or turns[-1]["content"].strip().lower() in ("", "nan", "total", "totals"):
            raise UserError(f"{reprlib.repr(turns[-1]['content'])} under {key} is not a question.")
        if choices := self._choices(row):
            turns[-1]["content"] = choices.after(turns[-1]["content"].strip())
        systems = _filled(row, SYSTEM_KEYS)
        if systems and isinstance(row[systems[0]], str) and turns[0].get("role") != "system":
            turns.insert(0, {"role": "system", "content": self._take(row, systems, "system message")[1]})
        # A form feed before "rac" is a \frac whose backslash was once read as an escape.
        return tuple(
            (str(turn.get("role") or "user"), turn["content"].replace("\frac", "\\frac").strip()) for turn in turns
        )

    def answer(self, row: Row) -> str:
        key, text = self._answer_text(row)
        if choices := self._choices(row):
            return gold_choice(text, choices, self._reading, self._letters_only)
        return as_asked(gold_answer(text, key == "solution" and not self._chosen), lambda: self.messages(row)[-1][1])

    def _answer_text(self, row: Row) -> tuple[str, str]:
        key, value = self._take(row, self._answer_keys(row), "answer")
        if isinstance(nested := unprinted(value), Mapping) and "ground_truth" in by_plain_name(nested):
            value = by_plain_name(nested)["ground_truth"]
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if value is None or isinstance(value, list | Mapping):
            raise UserError(f"the answer must be one text or number, not {reprlib.repr(value)}.")
        return key, str(int(value) if isinstance(value, float) and value.is_integer() else value)

    def _find_choices(self, source: str, sample: Sequence[Row], settings: TaskSettings) -> tuple[str, ...]:
        named = plain_name(settings.choices_column)
        if named == "none":
            return ()
        if named != "auto":
            if sample and not any(_filled(row, [named]) for row in sample):
                columns = ", ".join(self._names[:40])
                raise UserError(f"{source} has no choices under {named}. Its columns are {columns}.")
            return (named,)
        spare = [name for name in self._names if name not in (*self._questions, *self._answers)]
        # A reward may have its own use for a column that cannot be read as choices.
        holds = _readable_choices if settings.reward else _filled
        for keys in named_as_choices(spare):
            if any(holds(row, keys) for row in sample):
                return keys
        asked = [_spoken(_cell(row, key)) for row in sample for key in _filled(row, self._questions)[:1]]
        if not asked or 2 * sum(map(lists_choices, asked)) > len(asked):
            return ()
        for keys in shaped_as_choices({name: sample[0].get(name) for name in spare}):
            keyed = self._keyed(sample, keys)
            lettered = sum(
                not answer.isdigit() and each.places(answer)["letters"] is not None for each, answer in keyed
            )
            named_by_all = len(keyed) == len(sample) and all(each.names(answer) for each, answer in keyed)
            if 2 * lettered > len(sample) or (len(keys) >= 4 and named_by_all):
                return keys
        return ()

    def _keyed(self, sample: Sequence[Row], keys: Sequence[str]) -> list[tuple[Choices, str]]:
        """The choices and the answer of each row that has both."""
        keyed = []
        for row in sample:
            if choices := _readable_choices(row, keys):
                with suppress(UserError):
                    keyed.append((choices, self._answer_text(row)[1]))
        return keyed

    def _choices(self, row: Row) -> Choices | None:
        choices = choices_in({key: _cell(row, key) for key in self._choice_keys})
        if choices:
            self._used["choices"][", ".join(self._choice_keys)] = None
        return choices

    def note(self) -> str:
        used = ", ".join(f"{what} from {' or '.join(keys)}" for what, keys in self._used.items() if keys)
        taken = {key.partition(".")[0] for keys in (*self._used.values(), self._choice_keys) for key in keys}
        others = [name for name in self._names if name and name not in taken]
        return used + (f"; other columns: {', '.join(others[:20])}." if others else ".")

    def _answer_keys(self, row: Row) -> Sequence[str]:
        if self._chosen or not any(key in row for key in ANSWER_KEYS[: ANSWER_KEYS.index(_VAGUE[0])]):
            return self._answers
        return [key for key in self._answers if key not in _VAGUE]

    def _take(self, row: Row, keys: Sequence[str], what: str) -> tuple[str, Any]:
        for key in keys:
            if _is_filled(value := _cell(row, key)):
                self._used[what][key] = None
                return key, value
        raise UserError(f"the row has no {what} (looked under {', '.join([k for k in keys if k in row] or keys)}).")

    def _rival_questions(self, row: Row) -> tuple[str, str] | None:
        """A `prompt` may wrap the `question`, or may be an instruction that lacks it."""
        first, *others = _filled(row, self._questions) or [""]
        for other in others:
            # Text without a space or a sign is a problem's id.
            if isinstance(row[other], str) and not re.fullmatch(r"(?ai)(problem )?[\w./-]+", row[other]):
                words, held = (set(re.findall(r"\w+", _spoken(row[key]).lower())) for key in (other, first))
                if len(words & held) < 0.8 * len(words):
                    return first, other
        return None

    def _rival_answers(self, row: Row) -> tuple[str, str] | None:
        first, *others = _filled(row, self._answer_keys(row)) or [""]
        if first not in _VAGUE or not others:
            return None
        label, other = str(row[first]).strip(), str(row[others[-1]])
        stated = stated_answer(other)
        agree = canonical(stated) == canonical(stated_answer(label) or label) if stated else label in other
        return None if agree else (first, others[-1])


def _readable_choices(row: Row, keys: Sequence[str]) -> Choices | None:
    try:
        return choices_in({key: _cell(row, key) for key in keys})
    except UserError:
        return None


def _spoken(value: Any) -> str:
    if isinstance(turns := unprinted(value), list):
        return " ".join(str(turn.get("content")) for turn in turns if isinstance(turn, Mapping))
    return str(value)


def _cell(row: Row, key: str) -> Any:
    """`extra_info.answer` reaches into a column."""
    if key in row or "." not in key:
        return row.get(key)
    outer, _, inner = key.partition(".")
    nested = unprinted(row.get(outer))
    return _cell(by_plain_name(nested), inner) if isinstance(nested, Mapping) else None


def _is_filled(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value is not None and value == value


def _filled(row: Row, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if _is_filled(_cell(row, key))]
