"""From an answer's cell to a gold answer. What could never be matched is refused, since it would reward nothing."""

import re
import reprlib
from collections.abc import Callable

from rlzoo.errors import UserError
from rlzoo.tasks.grading.choices import is_initial
from rlzoo.tasks.grading.final_answer import final_answer, normalise, plain_number
from rlzoo.tasks.grading.notation import tidy, without_thousands_commas
from rlzoo.tasks.printed import unprinted

UNESCAPED = re.compile(
    r"[\a\b\f\v][a-z]{2}|\r(?:ight|ho\b|angle)|\n(?:eq|abla|otin)\b"
    r"|\t(?:imes|heta|frac|riangle|ilde|au\b|ext[a-z]*\{|an[({^\\]|an [A-Za-z\d]\b)"
)
"""A LaTeX command whose backslash and first letter were read as an escape."""
UNESCAPED_ADVICE = (
    r"backslashes were not escaped, so the \t, \b or \f of a LaTeX command became a control character. "
    r"In JSON, write each backslash twice, as in \\frac."
)

_LONGEST = 2**20
_INTEGER = re.compile(r"-?[0-9]{1,100}")  # most answers, which need none of the slower checks
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_PLACEHOLDER = re.compile(r"(?i:-?nan|#?n/a|n\.a\.|null|<na>|tbd|todo|#[a-z/0]+[!?])|NA|NaT|None|[-\u2013\u2014?#]+")
_MINUS_LAST = re.compile(r"\d[\d,. ]*+%? ?-")
_BRACKETED = re.compile(r"\( ?(?:\d++(?: \d{3})*+\.?|\.)\d*+ ?%? ?\)%?")
_DATE = re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d")
_LAST_LINE = re.compile(r"####[ \t]*+([^\n#]+)\Z")
_BARE_LIST = re.compile(r"[^(\[,;=<>]++(?:,[^,;=<>]++)++")
_ORDER = re.compile(
    r"\b(?:sort|arrange|rank|(?:ascending|descending|increasing|decreasing|that|the same) order|in order\b(?! to| for)"
    r"|order (?:the|these)|(?:least|smallest|greatest|largest) to (?:the )?(?:least|smallest|greatest|largest))",
    re.IGNORECASE,
)
_WORD = re.compile(r"(?<![\\\w])(?!(?:or|and|sin|cos|tan|log|ln|sqrt|pi|mod)\b)[^\W\d_]{2,}|[\u4e00-\u9fff]{2}")


def stated_answer(text: str) -> str | None:
    """The answer that a worked solution ends in, as GSM8K's and MATH's do."""
    last = _LAST_LINE.search(text.strip().rpartition("\n")[2][-1000:])
    return final_answer(last[1]) or last[1].strip() if last else final_answer(text)


def unlisted(cell: str) -> str:
    """A list of one answer reaches a CSV as ['84']."""
    listed = unprinted(cell, lists=True) if re.match(r"""\s*\[ ?['"]""", cell) else None
    return listed[0] if isinstance(listed, list) and len(listed) == 1 and isinstance(listed[0], str) else cell


def as_asked(gold: str, question: Callable[[], str]) -> str:
    """Spelt so that the grader, which never sees the question, reads it as the question means it."""
    if is_initial(gold) and {"A", "B", gold[0]} <= set(re.findall(r"(?<!\w)([A-J])[.):]", question())):
        return f"({gold[0]}) {gold[3:]}"
    is_list = "," in gold and _BARE_LIST.fullmatch(without_thousands_commas(tidy(gold[:2000])))
    return f"({gold})" if is_list and _ORDER.search(question()) else gold


def gold_answer(cell: str, is_solution: bool = False) -> str:
    cell = unlisted(cell)
    if _INTEGER.fullmatch(cell):
        return cell
    if len(cell) > _LONGEST:
        raise UserError(f"the answer is over the limit of {_LONGEST:,} characters.")
    text, shown = cell.strip(), reprlib.repr(cell)
    stated = stated_answer(text)
    if UNESCAPED.search(stated or cell):
        raise UserError(f"in the answer {shown}, {UNESCAPED_ADVICE}")
    if _PLACEHOLDER.fullmatch(text):
        meant = f" If the word is meant, write \\text{{{text}}}." if text.isalpha() else ""
        raise UserError(f"{shown} marks a missing value, and is no answer.{meant}")
    if _DATE.fullmatch(text):
        raise UserError(f"the answer {shown} is a fraction that a spreadsheet made a date. Format the column as text.")
    amount = tidy(text) if len(text) < 100 else ""
    if _MINUS_LAST.fullmatch(amount):
        raise UserError(f"the answer {shown} ends in a minus sign. Put the sign first.")
    if _BRACKETED.fullmatch(amount):
        raise UserError(
            f"the answer {shown} is in brackets, which is how a spreadsheet may write a negative number. "
            "Remove them, and put a minus sign first if it is negative."
        )
    if not stated and _is_worked(text, is_solution):
        raise UserError(
            f"{shown} is a worked solution that marks no final answer. Put that in \\boxed{{}}, "
            "or name the answers' column with --answer-column."
        )
    if not normalise(stated or text):
        raise UserError(f"the answer {shown} is empty once its delimiters are removed.")
    return stated or text


def _is_worked(text: str, is_solution: bool) -> bool:
    words = len(_WORD.findall(re.sub(r"\\(?:text|mathrm|mbox|begin|end)\s*\{[^{}]*\}", "", text)))
    if not is_solution:
        return words >= 6 and bool(re.search(r"[.!]\s+[A-Z]|\n|。.", text))
    sums = re.match(r"[\d\s$().]++[-+*/\xd7][-+*/\xd7\d\s().]++=", text)
    return bool(sums or (words and (words > 1 or " " in text) and plain_number(normalise(text)) is None))


def canonical(answer: str) -> object:
    """Equal for two spellings of one answer."""
    if _INTEGER.fullmatch(answer):
        return int(answer)
    text = normalise(answer)
    return text if (number := plain_number(text)) is None else number
