"""Answers that are stated without a box: after "Answer:", "the answer is" or "####"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rlzoo.tasks.grading.choices import read_choice
from rlzoo.tasks.grading.literals import squeezed
from rlzoo.tasks.grading.notation import plain_number, tidy, without_thousands_commas
from rlzoo.tasks.grading.units import quantity

_LABEL = re.compile(
    r"(?:(?:\banswer|答案)(?: is|是|为)?[*_ ]{0,4}[:\uff1a]"
    r"|(?:\banswer (?:is|should be)(?: actually)?|答案是|答案为"
    r"|^[#* ]{0,8}final answer\*{0,2}$|^####(?= ?-?\$?\d[\d,.]*\s*$))"
    r"(?=[\s*]{0,8}[-\u2212\d$\\(])"
    r"|(?P<before_letter>\banswer (?:is|should be)(?: actually)?|答案是|答案为)(?=[\s*]{0,8}(?:option |choice )?\(?"
    r"(?-i:[A-J])\*{0,2}(?:[.):。]| {0,8}$| [-(\u2013—]|,? (?:or|because|since|which)\b|, (?:as|so)\b)))[\s*_]*",
    re.IGNORECASE | re.MULTILINE,
)
_ABOUT_AN_ANSWER = re.compile(
    r"\b(?:if|whether|suppos\w+|assum\w+)\b|\b(?:wrong|incorrect|tempting|naive|previous|earlier|common) $", re.I
)
_CHECKING = re.compile(
    r"\b(?:check|verify|confirm|test|validate|explain|justify|plug|substitute|why)\w*|验证|检[查验]", re.I
)
_REMARK = re.compile(
    r"\.\s+(?=[A-Z])|。|,? (?:because|since|which|as (?:required|expected|shown)|after all)\b|, (?:so|as)\b"
)
_EXPLAINING = re.compile(
    r"(?:Options?|Choices?|This|That|These|Because|Since|Note|We|Let|Explanation|Reason\w*|So|Thus|The others?)\b"
    r"|I [a-z]{3}|(?:\S+ ){12}"
)
_SENTENCE = re.compile(r"(?=[A-Za-z']+,? ).*?\b[A-Za-z]{2,} [A-Za-z]{2,}|[\u4e00-\u9fff]{2}")
_VALUE = re.compile(
    r"\$[^$\d]*+\d[^$]*+\$(?!\d)|\\\((?:(?!\\[()]).)*+\\\)"
    r"|(?<![\w^{.])-?\\?\$?\d(?:[\d,./:]*\d)?(?![\dA-Za-z^])(?:\\?%)?",
    re.ASCII,
)
_QUALIFIED = re.compile(
    r"\b(?:not|no|never|cannot|than|at least|at most|over|under|above|below|between|except|twice|half|root|multiples?"
    r"|divisible|negative|minus|plus|times|or|maybe|perhaps|(?:might|may|could) be(?! [a-z])"
    r"|if|all|any|every|up to)\b|n't|[<>或不]",
    re.IGNORECASE,
)
_NO_VALUE = re.compile(r"\b(?:no|none|not|cannot|impossible|undefined|unknown|infinite\w*)\b|n't|无|不", re.IGNORECASE)
_LOOSE = re.compile(
    r"\b(?:about|approx\w*|roughly|rounded|decimal places?)\b|≈|约"
    r"|^\([a-z]{2,} [a-z]|^\S+[ -](?:times|more|less|digits?)\b"
)


class AnswerLine(NamedTuple):
    start: int
    end: int
    stated: str
    ended: bool
    """Whether a line break follows, so that no more digits could have."""
    aside: bool
    """Whether the label only talks about an answer, as in "Let me check this answer:"."""
    in_passing: bool = False
    """Whether it names a bare letter in a sentence, as in "so the answer is B"."""


def answer_lines(text: str, start: int) -> Iterator[AnswerLine]:
    """Those from `start` on, last first."""
    for label in reversed(list(_LABEL.finditer(text, start))[-50:]):
        lead = re.split(r"[.,;!?\n。\uff0c]", text[max(0, label.start() - 100) : label.start()])[-1]
        line, newline, _ = text[label.end() :].lstrip("$ \n").removeprefix("\\[").lstrip().partition("\n")
        stated = _statement(re.sub(r"^[-•] (?=[A-Z][a-z])", "", line[:4000]))
        end = text.index(stated, label.end()) + len(stated)
        colon = not re.search(r"is\b|be\b|[是为]", label[0])
        talks = _CHECKING.search(lead) or re.search(r"\b(?:this|that) $", lead)
        aside = bool(_ABOUT_AN_ANSWER.search(lead) or (colon and talks))
        ended = bool(newline) or len(stated) < len(line.strip())
        yield AnswerLine(label.start(), end, stated, ended, aside, bool(label["before_letter"]))


def _statement(line: str) -> str:
    """The line up to its first remark. The full stop in "B. Paris" ends nothing."""
    first, second, *_ = [*(remark.start() for remark in _REMARK.finditer(line)), len(line), len(line)]
    labelled = re.fullmatch(r"\W*[A-J]\W*", line[:first]) and line.startswith(".", first)
    if labelled and not _EXPLAINING.match(line[first + 1 :].lstrip()) and read_choice(line[:second]):
        return line[:second].strip()
    return line[:first].strip()


def value_in_block(content: str) -> str:
    """What an <answer> block states. Of several sentences none is picked, since a later one may take it back."""
    content = content.strip()
    return content if len(content) > 4000 or "\n" in content or _REMARK.search(content) else value_in(content)


def value_in(stated: str) -> str:
    """From "The area is 54 square feet", "54 square feet". Any less definite sentence is returned whole."""
    values = list(_VALUE.finditer(stated))
    if not _SENTENCE.match(stated) or not values or _QUALIFIED.search(stated) or read_choice(stated):
        return stated
    before = stated[: values[-1].start()].rstrip("* ")
    definite = re.search(r"\b(?:is|are|equals|was|be)$|[是为]$", before) and not re.search(r"\band\b|;", before)
    return stated[values[-1].start() :] if definite or (len(values) == 1 and before[-1:].isalpha()) else stated


def replaces(line: AnswerLine, boxed: str) -> bool:
    """Whether a line after a box states another answer, rather than repeating or discussing the boxed one."""
    if line.aside or not line.stated or _LOOSE.search(line.stated):
        return False
    if (chosen := read_choice(boxed)) and read_choice(line.stated) == (chosen.letter, ""):
        return False
    box, first = _bare(boxed), _VALUE.match(line.stated)
    if not _SENTENCE.match(line.stated) and not (first and re.search(r"[A-Za-z]{3} [A-Za-z]{2}", line.stated)):
        # A bare value, or a word or two.
        remarked = re.sub(r" \((?=[^()]*?[a-z]{3})[^()]*+\)\W*$", "", line.stated)
        said = re.match(r"(?:see|as) above|correct|confirmed|verified", remarked, re.IGNORECASE)
        return not said and (_bare(remarked) != box or bool(re.search(r"\bor\b", line.stated)))
    values = list(_VALUE.finditer(line.stated))
    repeats = [value for value in values if _bare(value[0]) == box]
    if not values:
        return bool(_NO_VALUE.search(line.stated))
    if not repeats:
        return plain_number(box) is not None or value_in(line.stated) != line.stated
    before, after = line.stated[: repeats[-1].start()], line.stated[repeats[-1].end() :]
    denied = re.search(r"(?:\b(?:not|than|instead of)|n't|\d\W* or)\W*$", before)
    return bool(denied or re.match(r"\W*(?:or\b\D{0,12}\d|(?:is|was) (?:wrong|incorrect|not))", after))


def _bare(text: str) -> str:
    value = quantity(without_thousands_commas(tidy(text[:2000]))).value
    return squeezed(value.rpartition("=")[2] if value.count("=") == 1 and "," not in value else value)
