"""Problems with one gold answer each, and a count of what was wrong with the file that held them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlzoo.config.task import TaskSettings
from rlzoo.errors import UserError
from rlzoo.files.text import plain_name
from rlzoo.tasks.final_answer import final_answer, normalise, plain_number
from rlzoo.tasks.problem_rows import ANSWER_KEYS, KNOWN, QUESTION_KEYS, is_file, read_rows

Messages = tuple[tuple[str, str], ...]

INSTRUCTION = "Work through the problem, then give the final answer in \\boxed{}."
_ASKS_FOR_A_FORMAT = re.compile(r"\\boxed|Answer:")


@dataclass(frozen=True)
class Problem:
    messages: Messages
    """(role, content) pairs, as the file has them."""
    answer: str
    columns: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def chat(self) -> list[dict[str, str]]:
        """With a request for a final answer, unless the prompt makes its own."""
        chat = [{"role": role, "content": content} for role, content in self.messages]
        if self.answer and not any(_ASKS_FOR_A_FORMAT.search(content) for _, content in self.messages):
            chat[-1]["content"] += f"\n\n{INSTRUCTION}"
        return chat

    @property
    def essence(self) -> str:
        """The question without its instructions, case and spacing, for finding it in another data set."""
        paragraphs = self.messages[-1][1].split("\n\n")
        asked = [paragraph for paragraph in paragraphs if not _ASKS_FOR_A_FORMAT.search(paragraph)] or paragraphs
        return re.sub(r"[\s$]", "", "".join(asked)).lower()


@dataclass(frozen=True)
class ProblemSet:
    name: str
    problems: tuple[Problem, ...]
    """Each distinct problem once, without those that have conflicting answers."""
    rows: int
    conflicts: tuple[str, ...]
    """Where each conflicting problem's second answer stands."""

    @property
    def distinct(self) -> int:
        return len(self.problems) + len(self.conflicts)

    def notes(self) -> list[str]:
        notes = [
            f"{self.name}: {self.rows} rows, {self.distinct} distinct problems, {self.rows - self.distinct} duplicates."
        ]
        if self.conflicts:
            notes.append(
                f"{self.name}: {len(self.conflicts)} problems with conflicting answers are left out "
                f"(the first at {self.conflicts[0]})."
            )
        return notes


def load_problems(source: str, split: str = "train", settings: TaskSettings | None = None) -> ProblemSet:
    rewarded, columns = bool(settings and settings.reward), {}
    answers: dict[Messages, str] = {}
    conflicts: dict[Messages, str] = {}
    rows = 0
    for place, row in read_rows(source, split):
        rows += 1
        if not isinstance(row, Mapping):
            raise UserError(f"{place}: expected an object with a question and an answer, not {str(row)[:40]!r}.")
        named = {plain_name(key): value for key, value in row.items()}
        messages = _messages(_first(named, QUESTION_KEYS, "question", place), place)
        try:
            answer = _answer(_first(named, ANSWER_KEYS, "answer", place), place)
        except UserError:
            if not rewarded:
                raise
            answer = ""
        if rewarded:
            columns.setdefault(messages, {"question": messages[-1][1], "answer": answer, **row})
        known = answers.setdefault(messages, answer)
        if known != answer and _canonical(known) != _canonical(answer):
            conflicts.setdefault(messages, place)
    problems = tuple(
        Problem(messages, answer, columns.get(messages, {}))
        for messages, answer in answers.items()
        if messages not in conflicts
    )
    if not problems:
        raise UserError(f"{source} holds no problems" + (" without conflicting answers." if conflicts else "."))
    name = Path(source).name if is_file(source) else KNOWN.get(source.lower(), ("", "", source))[2]
    return ProblemSet(name, problems, rows, tuple(conflicts.values()))


def _first(row: Mapping[str, Any], keys: tuple[str, ...], what: str, place: str) -> Any:
    for key in keys:
        if row.get(key) is not None and str(row[key]).strip():
            return row[key]
    raise UserError(f"{place}: the row has no {what}. Give one under any of: {', '.join(keys)}.")


def _messages(question: Any, place: str) -> Messages:
    turns = question if isinstance(question, list) else [{"content": question}]
    turns = [{plain_name(key): value for key, value in turn.items()} for turn in turns if isinstance(turn, Mapping)]
    if not turns or not all(isinstance(turn.get("content"), str) for turn in turns):
        raise UserError(f"{place}: the question must be text, or a list of messages with a role and content.")
    if len(turns) > 1 and turns[-1].get("role") == "assistant":
        turns.pop()  # a worked solution, which would give the answer away
    # A form feed before "rac" is a \frac whose backslash was once read as an escape.
    return tuple(
        (str(turn.get("role") or "user"), turn["content"].replace("\frac", "\\frac").strip()) for turn in turns
    )


def _answer(value: Any, place: str) -> str:
    if isinstance(value, Mapping):
        value = _first({plain_name(key): each for key, each in value.items()}, ("ground_truth",), "answer", place)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | Mapping) or value != value:
        raise UserError(f"{place}: the answer must be one text or number, not {str(value)[:40]!r}.")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    # GSM8K and MATH hold a worked solution that ends in its answer.
    answer = text.rpartition("#### ")[2].strip() if "#### " in text else final_answer(text) or text
    if not normalise(answer):
        raise UserError(f"{place}: the answer {text!r} is empty once its delimiters are removed.")
    return answer


def _canonical(answer: str) -> object:
    text = normalise(answer)
    return text if (number := plain_number(text)) is None else number
