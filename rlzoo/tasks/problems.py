"""Problems with one gold answer each, and a count of what was wrong with the file that held them."""

import re
import reprlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rlzoo.errors import UserError
from rlzoo.files.text import MAX_ROWS, too_many_rows
from rlzoo.tasks.columns import Columns, by_plain_name
from rlzoo.tasks.columns import Messages as Messages
from rlzoo.tasks.grading.gold import UNESCAPED, UNESCAPED_ADVICE, canonical
from rlzoo.tasks.multiple_choice import lists_choices
from rlzoo.tasks.problem_rows import is_file, read_rows
from rlzoo.tasks.settings import KNOWN, TaskSettings

INSTRUCTION = "Work through the problem, then give the final answer in \\boxed{}."
# A Markdown heading asks for nothing.
ASKS_FOR_A_FORMAT = re.compile(r"\\boxed|Answer:|(?<=[^\n#])####|####(?! *[A-Za-z#*]| *\d+\. )")

_BRACKETED_AMOUNT = r"[$€£]?\([$€£]?\d{1,3}(?:(?:,\d{3})+(?:\.\d+)?|(?:\.\d{3})*,\d\d)\)"
_SAMPLED_ROWS = 200
_INHERITED_DAMAGE = 0.05


@dataclass(frozen=True)
class Problem:
    messages: Messages
    """(role, content) pairs, as the file has them."""
    answer: str
    """Empty where a user's reward needs none and the row has none."""
    columns: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The row, kept only for a user's reward."""
    instruction: str | None = field(default=None, repr=False)
    """By default a request for a final answer, unless the prompt makes its own."""

    @property
    def asks_for_a_format(self) -> bool:
        return any(ASKS_FOR_A_FORMAT.search(content) for _, content in self.messages)

    def chat(self) -> list[dict[str, str]]:
        chat = [{"role": role, "content": content} for role, content in self.messages]
        added = self.instruction if self.instruction is not None else "" if self.asks_for_a_format else INSTRUCTION
        if added:
            frame = added if "{question}" in added else f"{{question}}\n\n{added}"
            chat[-1]["content"] = frame.replace("{question}", chat[-1]["content"])
        return chat

    @property
    def essence(self) -> str:
        """The question without case and spacing. It picks the held-out tenth, so stored runs depend on it."""
        paragraphs = self.messages[-1][1].split("\n\n")
        asked = [paragraph for paragraph in paragraphs if not re.search(r"\\boxed|Answer:", paragraph)] or paragraphs
        return re.sub(r"[\s$]", "", "".join(asked)).lower()


@dataclass(frozen=True)
class ProblemSet:
    name: str
    problems: tuple[Problem, ...]
    """Each distinct problem once, without those that have conflicting answers."""
    rows: int
    conflicts: tuple[str, ...]
    """Where each conflicting problem's second answer stands."""
    remarks: tuple[str, ...] = ()
    """The columns that were read, and what else the user should know."""

    @property
    def distinct(self) -> int:
        return len(self.problems) + len(self.conflicts)

    def notes(self) -> list[str]:
        notes = [f"{self.rows} rows, {self.distinct} distinct problems, {self.rows - self.distinct} duplicates."]
        if self.conflicts:
            notes.append(
                f"{len(self.conflicts)} problems with conflicting answers are left out "
                f"(the first at {self.conflicts[0]})."
            )
        return [f"{self.name}: {note}" for note in (*notes, *self.remarks)]


class _Faults:
    """Counts each kind of fault, and keeps its first case."""

    def __init__(self, skipping: bool) -> None:
        self._skipping = skipping
        self.counts: Counter[str] = Counter()
        self.first: dict[str, str] = {}

    def add(self, kind: str, case: str) -> None:
        self.counts[kind] += 1
        self.first.setdefault(kind, case)

    def bad_row(self, error: UserError) -> None:
        if not self._skipping:
            raise UserError(f"{error} --skip-bad-rows leaves such rows out.") from None
        self.add("bad rows are left out", str(error))

    def notes(self) -> list[str]:
        return [f"{count} {kind}. The first: {self.first[kind]}" for kind, count in self.counts.items()]


def load_problems(source: str, split: str = "train", settings: TaskSettings | None = None) -> ProblemSet:
    try:
        return _load(source, split, settings or TaskSettings())
    except MemoryError:
        raise UserError(f"{source} needs more memory than there is. Keep fewer rows, or shorter ones.") from None


def _load(source: str, split: str, settings: TaskSettings) -> ProblemSet:
    faults = _Faults(settings.skip_bad_rows)
    rows = read_rows(source, split, settings, faults.bad_row)
    sample = list(islice(rows, _SAMPLED_ROWS))
    columns = Columns(source, [by_plain_name(row) for _, row in sample if isinstance(row, Mapping)], settings)
    found: dict[Messages, Problem] = {}
    conflicts: dict[Messages, str] = {}
    damaged: dict[Messages, str] = {}
    good = 0
    for number, (place, row) in enumerate(chain(sample, rows), 1):
        if number > MAX_ROWS:
            raise too_many_rows(source)
        try:
            problem = _problem(row, place, columns, settings, faults)
        except UserError as error:
            faults.bad_row(UserError(f"{place}: {error}"))
            continue
        good, known = good + 1, found.setdefault(problem.messages, problem)
        if known is problem and any(UNESCAPED.search(content) for _, content in problem.messages):
            damaged[problem.messages] = f"{place}: in the question, {UNESCAPED_ADVICE}"
        if known.answer != problem.answer and canonical(known.answer) != canonical(problem.answer):
            conflicts.setdefault(problem.messages, place)
    # Public sets inherit a little such damage, which their users cannot mend.
    for messages, case in damaged.items():
        if settings.skip_bad_rows or len(damaged) > _INHERITED_DAMAGE * len(found):
            faults.bad_row(UserError(case))
            good -= 1
            del found[messages]
            conflicts.pop(messages, None)
        else:
            faults.add("questions have damaged LaTeX, and are kept", case)
    problems = [problem for messages, problem in found.items() if messages not in conflicts]
    if not problems:
        without = " without conflicting answers." if conflicts else "."
        raise UserError(" ".join([f"{source} holds no problems{without}", *faults.notes()]))
    problems, instructed = _instructed(problems, settings.instruction)
    name = Path(source).name if is_file(source) else KNOWN.get(source.lower(), ("", "", source))[2]
    remarks = (columns.note(), *faults.notes(), *_comma_notes(problems), *_letter_notes(problems), *instructed)
    return ProblemSet(name, tuple(problems), good, tuple(conflicts.values()), remarks)


def _problem(row: Any, place: str, columns: Columns, settings: TaskSettings, faults: _Faults) -> Problem:
    if not isinstance(row, Mapping):
        raise UserError(f"expected an object with a question and an answer, not {reprlib.repr(row)}.")
    named = by_plain_name(row)
    messages = columns.messages(named)
    if re.search(r"[\ud800-\udfff]", "".join(content for _, content in messages)):
        raise UserError("the question holds half of a character, as when text is cut within an emoji.")
    try:
        answer = columns.answer(named)
    except UserError as error:
        if not settings.reward or (settings.skip_bad_rows and columns.has_answers):
            raise
        if columns.has_answers:
            faults.add("rows have no answer that the grader can use", f"{place}: {error}")
        answer = ""
    return Problem(messages, answer, {"question": messages[-1][1], "answer": answer, **row} if settings.reward else {})


def _instructed(problems: list[Problem], instruction: str | None) -> tuple[list[Problem], list[str]]:
    """With the user's instruction. Where nothing is graded, nothing asks for a box."""
    if instruction == "auto" and any(problem.answer for problem in problems):
        own = sum(problem.asks_for_a_format for problem in problems)
        return problems, [f"{own} prompts ask for their own form of answer, so they get no instruction."] * bool(own)
    text = "" if instruction is None or instruction.lower() in ("auto", "none") else instruction
    return [replace(problem, instruction=text) for problem in problems], []


def _letter_notes(problems: list[Problem]) -> list[str]:
    blind = sum(each.answer in set("ABCDE") and not lists_choices(each.messages[-1][1]) for each in problems)
    note = f"{blind} answers are letters, but their prompts list no choices. Name those with --choices-column."
    return [note] if 2 * blind > len(problems) else []


def _comma_notes(problems: list[Problem]) -> list[str]:
    pairs = [each.answer for each in problems if re.fullmatch(r"-?\d+,\d\d?", each.answer)]
    amounts = [each.answer for each in problems if re.fullmatch(_BRACKETED_AMOUNT, each.answer)]
    advised = ((pairs, "Decimals take a point"), (amounts, "A negative number takes a minus sign, not brackets"))
    return [f"{len(found)} answers such as {found[0]} are read as pairs. {tip}." for found, tip in advised if found]
