"""What a response finally claims: its last box, <answer> block or answer line outside any reasoning block."""

import re
from bisect import bisect_left
from itertools import zip_longest
from typing import NamedTuple

from rlzoo.tasks.grading.answer_lines import AnswerLine, answer_lines, replaces, value_in, value_in_block
from rlzoo.tasks.grading.choices import read_choice
from rlzoo.tasks.grading.hedging import corrects, has_second_guess, hedges, is_denied, words_of
from rlzoo.tasks.grading.notation import PROSE, plain_number, tidy, without_thousands_commas
from rlzoo.tasks.grading.reasoning import reply_of
from rlzoo.tasks.grading.units import quantity

__all__ = ["Found", "final_answer", "find_answer", "normalise", "plain_number"]

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<=\s)([^\s{$]+))")
_TAG = re.compile(r"(</?answer>)", re.IGNORECASE)
_BRACE = re.compile(r"\\.|[{}]")
_JOINER = re.compile(
    r"(?:[-\s,.;/&+|—()\[\]\\、\uff0c和或者]|\b(?:or|and)\b|\b[A-Za-z](?:_ ?\w+)? *=)*|[A-Za-z ()]{0,30} and *"
)
_OR = re.compile(r"\bor\b|或", re.IGNORECASE)

_Box = tuple[int, int, str | None]
"""Its start, end and content. One that never closes has no content."""


class Found(NamedTuple):
    answer: str | None
    why_none: str = ""


_HEDGED = Found(None, "hedges between several answers")


def final_answer(response: str, truncated: bool = False) -> str | None:
    """None when there is no final answer, when it is cut off, or when the response hedges between several."""
    return find_answer(response, truncated).answer


def find_answer(response: str, truncated: bool = False) -> Found:
    reply, still_reasoning = reply_of(response)
    text, boxes = _marked(reply)
    boxed = _boxed_answer(text, boxes) if boxes else None
    lines = [line for line in answer_lines(text, boxes[-1][1] if boxes else 0) if not line.aside]
    line = next((each for each in lines if not (boxed and boxed.answer) or replaces(each, boxed.answer)), None)
    if line is None:
        return boxed or Found(None, "the reasoning never ends" if still_reasoning else "no box or answer line")
    if truncated and not line.ended:
        return Found(None, "cut off within the answer line")
    answer = value_in(line.stated)
    earlier = [(each.end, value_in(each.stated)) for each in lines if each.end <= line.start]
    earlier += [(end, content or "") for _, end, content in boxes[-1:]]
    if earlier and _differ(earlier[0][1], answer) and hedges(words_of(text[earlier[0][0] : line.start])):
        return _HEDGED
    if has_second_guess("", answer, text[line.end :]) or _lists_choices(answer, text[line.end :]):
        return _HEDGED
    if line.in_passing and boxed and boxed.answer and not read_choice(boxed.answer):
        # A value in a box, and then the letter of its choice.
        choice, between = read_choice(answer), words_of(text[boxes[-1][1] : line.start])
        if choice and not choice.text and not corrects(between):
            return Found(f"({choice.letter}) {boxed.answer}")
    return Found(answer or None, "the answer line is empty")


def _lists_choices(answer: str, after: str) -> bool:
    """Whether the answer is only the first line of a list of the choices."""
    first, second = read_choice(answer), read_choice(after.lstrip().partition("\n")[0])
    return bool(first and second and first.text and second.text and first.letter != second.letter)


def _marked(reply: str) -> tuple[str, list[_Box]]:
    """The reply without its <answer> tags, and its boxes. A block that marks no answer inside it is a box itself."""
    pieces = _TAG.split(reply)
    text = "\n".join(pieces[::2])
    real, blocks, start = _boxes(text), list[_Box](), len(pieces[0]) + 1
    for opening, content, closing in zip_longest(pieces[1::2], pieces[2::2], pieces[3::2], fillvalue=""):
        end = start + len(content)
        before = real[index - 1] if (index := bisect_left(real, end, key=lambda box: box[0])) else None
        has_box = before is not None and before[1] > start
        if "/" not in opening and content.strip() and not has_box and not next(answer_lines(content, 0), None):
            if "/" in closing:
                blocks += _unless_repeating((start, end, value_in_block(content)), before, blocks)
            elif not closing and blocks and (before is None or before[0] < blocks[-1][0]):
                blocks.append((start, end, None))
        start = end + 1
    return text, sorted([*real, *blocks], key=lambda box: box[0])


def _unless_repeating(block: _Box, box: _Box | None, blocks: list[_Box]) -> list[_Box]:
    """A block that only repeats or discusses the box just before it leaves that box standing."""
    follows_box = box and box[2] and not (blocks and blocks[-1][0] > box[0])
    line = AnswerLine(block[0], block[1], (block[2] or "")[:4000], ended=True, aside=False)
    return [] if box and follows_box and not replaces(line, box[2] or "") else [block]


def _boxed_answer(text: str, boxes: list[_Box]) -> Found:
    start, end, last = boxes[-1]
    if last is None:
        return Found(None, "the last box never closes")
    if is_denied(text[:start], text[end:]):
        return Found(None, "it says that its last box is not the answer")
    if has_second_guess(text[:start], last, text[end:]):
        return _HEDGED
    # Boxes with nothing but joining words between them are one statement.
    listed, alternatives = [last], False
    for earlier, end, content in reversed(boxes[:-1]):
        between = words_of(text[end:start])
        if len(between) < 200 and _JOINER.fullmatch(between):
            listed.append(content or "")
            alternatives |= bool(_OR.search(between))
        elif not hedges(between):
            break
        elif _differ(content or "", last):
            return _HEDGED
        start = earlier
    return Found((" or " if alternatives else ", ").join(dict.fromkeys(reversed(listed))), "the box is empty")


def _differ(first: str, second: str) -> bool:
    return first != second and normalise(first[:2000]) != normalise(second[:2000])


def _boxes(text: str) -> list[_Box]:
    """The outermost ones."""
    boxes: list[_Box] = []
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
