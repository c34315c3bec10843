"""What a response finally claims: its last box or answer line outside any reasoning block."""

import re
from typing import NamedTuple

from rlzoo.tasks.answer_lines import answer_lines, replaces, value_in
from rlzoo.tasks.notation import PROSE, plain_number, tidy, without_thousands_commas
from rlzoo.tasks.reasoning import reply_of
from rlzoo.tasks.units import quantity

__all__ = ["Found", "final_answer", "find_answer", "normalise", "plain_number"]

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<=\s)([^\s{$]+))")
_BRACE = re.compile(r"\\.|[{}]")
_TYPOGRAPHY = re.compile(r"\\(?:text\w*|mbox|q?quad)|\\[\s,;!()\[\]]|\n *(?:[-•]|\d+[.)]) |[\s$*{}]")
_JOINER = re.compile(
    r"(?:[\s,;/&+()\[\]\\、\uff0c和或者]|\b(?:or|and)\b|\b[A-Za-z](?:_ ?\w+)? *=)*|[A-Za-z ()]{0,30} and *"
)
_OR = re.compile(r"\bor\b|或", re.IGNORECASE)
_DOUBT = (
    r"\b(?:maybe|perhaps|possibl[ey]|possibility|alternative(?:ly)?|otherwise|either|equally|depending|unless|guess"
    r"|(?:could|might|may|can)(?: also| well)? be|also (?:be|works?|valid)|another (?:answer|option|candidate)"
    r"|if not|if (?:that|this) is (?:wrong|not)|(?:option|candidate) \w\b|versus|vs)\b|可能|也许|或许|也可以|否则"
)
_HEDGE = re.compile(rf"{_DOUBT}|(?:^|[.,;(])\W*or\b|\bor\W*$|或", re.IGNORECASE)
_CORRECTION = re.compile(
    r"\b(?:wait|actually|oops|mistake|error|wrong|incorrect|correct(?:ion|ed|ing)|rather|no[,:]"
    r"|fails?|forgot|re-?(?:do|calc|comput|count|check|consider)\w*)|不对|错",
    re.IGNORECASE,
)
_CONCLUSION = re.compile(r"\b(?:so|thus|therefore|hence|final answer)\b|所以|因此", re.IGNORECASE)
_SECOND_GUESS = re.compile(
    r"[\s,.(]*(?:or|but|though|although)\b[\sA-Za-z,]{0,12}?"
    r"\b(?:maybe|perhaps|possibly|(?:could|might|may)(?: also)? be)\s+-?\d",
    re.IGNORECASE,
)


class Found(NamedTuple):
    answer: str | None
    why_none: str = ""


def final_answer(response: str, truncated: bool = False) -> str | None:
    """None when there is no final answer, when it is cut off, or when the response hedges between several."""
    return find_answer(response, truncated).answer


def find_answer(response: str, truncated: bool = False) -> Found:
    text, still_reasoning = reply_of(response)
    boxes = _boxes(text)
    boxed = _boxed_answer(text, boxes) if boxes else None
    for line in answer_lines(text, boxes[-1][1] if boxes else 0):
        if boxed and boxed.answer and not replaces(line, boxed.answer):
            continue
        if line.aside:
            continue
        if truncated and not line.ended:
            return Found(None, "cut off within the answer line")
        return Found(value_in(line.stated) or None, "the answer line is empty")
    return boxed or Found(None, "the reasoning never ends" if still_reasoning else "no box or answer line")


def _boxed_answer(text: str, boxes: list[tuple[int, int, str | None]]) -> Found:
    start, end, last = boxes[-1]
    if last is None:
        return Found(None, "the last box never closes")
    hedged, after = Found(None, "hedges between several answers"), _TYPOGRAPHY.sub(" ", text[end : end + 80])
    other = re.match(r"[\s,(]*or +(-?\d+)[\s)]*(?:\.(?!\d)|$)", after)
    if _SECOND_GUESS.match(after) or (other and re.fullmatch(r"-?\d+", last) and other[1] != last):
        return hedged
    # Boxes with nothing but joining words between them are one statement.
    listed, alternatives = [last], False
    for earlier, end, content in reversed(boxes[:-1]):
        between = _TYPOGRAPHY.sub(" ", text[end:start]).strip()
        if len(between) < 200 and _JOINER.fullmatch(between):
            listed.append(content or "")
            alternatives |= bool(_OR.search(between))
        elif not _hedges(between):
            break
        elif content != last and normalise((content or "")[:2000]) != normalise(last[:2000]):
            return hedged
        start = earlier
    return Found((" or " if alternatives else ", ").join(dict.fromkeys(reversed(listed))), "the box is empty")


def _hedges(between: str) -> bool:
    """Whether the words between two boxes offer the second beside the first, rather than in its place."""
    near = between if len(between) < 200 else re.split(r"[.!?] +(?=[A-Z])", between[-200:])[-1]
    doubts = list(_HEDGE.finditer(near))
    if not doubts:
        return False
    # "Or the final answer is" concludes nothing, and "if that is wrong" corrects nothing.
    settled = _CONCLUSION.search(near, doubts[-1].end()) and not re.match(r"\W*or\b", near, re.IGNORECASE)
    return not settled and not _CORRECTION.search(_HEDGE.sub("", near))


def _boxes(text: str) -> list[tuple[int, int, str | None]]:
    """The start, end and content of each outermost box. One that never closes has no content."""
    boxes: list[tuple[int, int, str | None]] = []
    while box := _BOX.search(text, boxes[-1][1] if boxes else 0):
        if box[1]:
            boxes.append((box.start(), box.end(), box[1]))
            continue
        depth = 1
        for brace in _BRACE.finditer(text, box.end()):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                boxes.append((box.start(), brace.end(), text[box.end() : brace.start()].strip()))
                break
        else:
            return [*boxes, (box.start(), len(text), None)]
    return boxes


def normalise(answer: str) -> str:
    """Remove what is typography: delimiters, currency, thousands separators and units."""
    return quantity(without_thousands_commas(tidy(answer))).value.replace(PROSE, "")
