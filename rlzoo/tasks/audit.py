"""Grades a file of responses, keeping each one's extracted answer and the reason for its grade."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rlzoo.errors import UserError
from rlzoo.files.text import plain_name
from rlzoo.tasks.grading.gold import as_asked, gold_answer
from rlzoo.tasks.grading.grader import Grade, Judgement, shared_grader
from rlzoo.tasks.problem_rows import read_rows
from rlzoo.tasks.settings import GraderName, TaskSettings

_RESPONSE_KEYS = ("response", "responses", "completion", "completions", "output", "outputs", "generation", "prediction")
_GOLD_KEYS = ("reward_model", "gold", "ground_truth", "gts", "expected_answer", "answer", "final_answer", "target")
_QUESTION_KEYS = ("question", "problem", "prompt", "input")
_RECORDED_KEYS = ("correct", "acc", "reward", "score")


class _Case(NamedTuple):
    place: str
    response: str
    gold: str
    truncated: bool
    recorded: bool | None


def grade_file(
    path: str,
    response_column: str | None = None,
    answer_column: str | None = None,
    grader: GraderName = "rlzoo",
    other: GraderName | None = None,
) -> dict[str, Any]:
    """What `rlzoo grade --json` prints. With `other`, each response has that grader's verdict too."""
    columns: dict[str, str] = {}
    cases: list[_Case] = []
    # These names let the reader find a table's header.
    header = TaskSettings(question_column=response_column or "response", answer_column=answer_column or "auto")
    for place, row in read_rows(path, "test", header):
        if not isinstance(row, Mapping):
            raise UserError(f"{place}: expected an object with a response and a gold answer, not {str(row)[:40]!r}.")
        named = {plain_name(key): value for key, value in row.items()}
        columns = columns or _choose_columns(list(named), response_column, answer_column, place)
        cases += _cases(named, columns, place)
    if not cases:
        raise UserError(f"{path} holds no responses.")
    _, responses, golds, truncated, _ = zip(*cases, strict=True)
    graded = [
        {
            "place": case.place,
            "gold": case.gold,
            **_verdict(judgement),
            "disagrees": None if case.recorded is None else case.recorded != (judgement.grade is Grade.RIGHT),
        }
        for case, judgement in zip(cases, shared_grader(grader).explain_all(responses, golds, truncated), strict=True)
    ]
    if other:
        for each, judgement in zip(graded, shared_grader(other).explain_all(responses, golds, truncated), strict=True):
            differs = (judgement.grade is Grade.RIGHT) != (each["grade"] == "right")
            each |= {"other": _verdict(judgement), "differs": differs}
    grades = Counter(each["grade"] for each in graded)
    summary = {"responses": len(graded)} | {grade.value: grades[grade.value] for grade in Grade}
    return {
        "grader": grader,
        "columns": columns,
        "summary": summary
        | {
            "accuracy": grades["right"] / len(graded),
            "no_answer": sum(each["grade"] == "wrong" and each["extracted"] is None for each in graded) / len(graded),
            "differences": sum(bool(each["differs"]) for each in graded) if other else None,
            "disagreements": sum(bool(each["disagrees"]) for each in graded) if "recorded" in columns else None,
            "reasons": dict(Counter(each["reason"] for each in graded if each["grade"] != "right").most_common()),
        },
        "responses": graded,
    }


def _verdict(judgement: Judgement) -> dict[str, Any]:
    return {"extracted": judgement.answer, "grade": judgement.grade.value, "reason": judgement.reason}


def _choose_columns(names: Sequence[str], response: str | None, answer: str | None, place: str) -> dict[str, str]:
    columns: dict[str, str] = {}
    for role, given, usual in (("response", response, _RESPONSE_KEYS), ("answer", answer, _GOLD_KEYS)):
        wanted = [plain_name(given)] if given else [name for name in usual if name != plain_name(response)]
        if (found := next((name for name in wanted if name in names), None)) is None:
            missing = f"no column {given!r}" if given else f"no column that is known to hold the {role}"
            raise UserError(f"{place}: there is {missing}. Give --{role}-column one of: {', '.join(names)}.")
        columns[role] = found
    if columns["response"] == columns["answer"]:
        raise UserError(f"{columns['answer']} cannot hold both the response and the gold answer. Name two columns.")
    recorded = next((name for name in _RECORDED_KEYS if name in names and name not in columns.values()), None)
    return columns | ({"recorded": recorded} if recorded else {})


def _cases(row: Mapping[str, Any], columns: Mapping[str, str], place: str) -> Iterator[_Case]:
    if missing := [columns[role] for role in ("response", "answer") if columns[role] not in row]:
        raise UserError(f"{place}: the row has no {missing[0]}, which the first row has.")
    held, question = row[columns["response"]], next((str(row[key]) for key in _QUESTION_KEYS if key in row), "")
    if str(next(iter(row.values()))).strip().lower() in ("total", "totals"):
        raise UserError(f"{place}: this is a row of totals, and no response. Remove it.")
    gold = as_asked(_gold(row[columns["answer"]], place), lambda: question)
    several = isinstance(held, list) and not any(isinstance(each, Mapping) for each in held)
    responses = held if several else [held]

    def flags(name: str) -> list[bool | None]:
        value = row.get(name)
        values = value if isinstance(value, list) else [value] * len(responses)
        if len(values) != len(responses):
            raise UserError(f"{place}: {name} has {len(values)} values for {len(responses)} responses.")
        return [_flag(each) for each in values]

    marked = zip(responses, flags("truncated"), flags(columns.get("recorded", "")), strict=True)
    for number, (response, truncated, recorded) in enumerate(marked, 1):
        yield _Case(f"{place} #{number}" if several else place, _text(response, place), gold, bool(truncated), recorded)


def _gold(value: Any, place: str) -> str:
    value = value.get("ground_truth") if isinstance(value, Mapping) else value
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if value is None or value != value or isinstance(value, list | Mapping):
        raise UserError(f"{place}: the gold answer must be one text or number, not {str(value)[:40]}.")
    try:
        return gold_answer(str(value))
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def _text(response: Any, place: str) -> str:
    """A chat's response is its last message."""
    last = response[-1] if isinstance(response, list) and response else response
    text = last.get("content", last) if isinstance(last, Mapping) else response
    if isinstance(text, list | Mapping):
        raise UserError(f"{place}: a response must be text, or messages with content, not {str(response)[:40]!r}.")
    return "" if text is None else str(text)


def _flag(value: Any) -> bool | None:
    """True, or a number of 1 or more. A table's cells and JSON's numbers arrive as text."""
    text = str(value).strip().lower()
    try:
        return text == "true" if text in ("true", "false") else float(text.replace(",", ".")) >= 1
    except ValueError:
        return None
