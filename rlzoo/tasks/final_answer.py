"""What a response finally claims: its last box or answer line outside any reasoning block."""

import re
from fractions import Fraction

_SPECIAL_TOKEN = re.compile(r"<\|[^<>]{1,40}\|>|</s>|<end_of_turn>|<eos>|</?answer>")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<=\s)([^\s{$]+))")
_BRACE = re.compile(r"\\.|[{}]")
_ANSWER_LINE = re.compile(
    r"(?:(?:\banswer|答案)(?: is|是|为)?[*_ ]{0,4}[:\uff1a]"
    r"|(?:\banswer is|答案是|答案为|^####(?= ?-?\$?\d[\d,.]*\s*$))(?=[\s*]{0,8}[-\u2212\d$\\(]))[\s*_]*",
    re.IGNORECASE | re.MULTILINE,
)
_OR = re.compile(r"\bor\b|或", re.IGNORECASE)
_JOINER = re.compile(r"(?:[\s$,;*()\[\]]|\\(?:text|quad)?|[{}]|\b(?:or|and|maybe|possibly|perhaps)\b|或者?|和)*")
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_NUMBER = r"[-+]?(?:\d{1,4000}(?:\.\d{0,300})?|\.\d{1,300})"
_WITH_WORDS = re.compile(
    rf"({_NUMBER})((?:\s+[A-Za-z]{{2,}})(?:[\s/]+[A-Za-z]+)*(?:\^\{{?[23]\}}?)?|\s*[\u4e00-\u9fff]{{1,4}})"
)
_NOT_UNITS = {"pi", "squared", "cubed", "factorial", "halves", "thirds", "not", "wrong", "incorrect", "plus", "minus"}


def final_answer(response: str, truncated: bool = False) -> str | None:
    """None when there is no final answer, when it is cut off, or when it offers alternatives."""
    text = _SPECIAL_TOKEN.sub("", response).rpartition("</think>")[2].partition("<think>")[0]
    boxes = _boxes(text)
    label = next(reversed(list(_ANSWER_LINE.finditer(text))), None)
    if label and (not boxes or label.start() >= boxes[-1][1]):
        stated, newline, _ = text[label.end() :].lstrip("$ \n").removeprefix("\\[").lstrip().partition("\n")
        if truncated and not newline:
            return None
        return None if _OR.search(stated) else re.split(r"\.\s+(?=[A-Z])", stated)[0].strip() or None
    if not boxes or boxes[-1][2] is None:
        return None
    # Boxes with nothing but joining words between them are one statement.
    listed, start, hedged = [boxes[-1][2]], boxes[-1][0], False
    for earlier, end, content in reversed(boxes[:-1]):
        between = text[end:start]
        if content is None or "\n" in between or not _JOINER.fullmatch(between):
            break
        listed.insert(0, content)
        start, hedged = earlier, hedged or bool(_OR.search(between))
    distinct = list(dict.fromkeys(listed))
    if len(distinct) > 1 and hedged:
        return None
    return None if _OR.search(distinct[-1]) else ", ".join(distinct)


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
    text = answer.replace("\N{MINUS SIGN}", "-").replace("{,}", ",")
    text = re.sub(r"\\?\$|[€£¥°]|\*\*(?!\d)|\\[()\[\]]|\\!|\^\{?\\circ\}?", "", text)
    text = re.sub(r"\\(?:text|textbf|mathrm|mathbf|mbox)\s*\{([^{}]*)\}", r" \1", text)
    text = re.sub(r"(?<!\\)\\[,;: ]|[\s~]", " ", text).strip().rstrip(".。* ")
    text = re.sub(
        r"^[-+]?[1-9]\d{0,2}(?:[, ]\d{3})+(?=$|\.\d| +[A-Za-z])", lambda found: re.sub("[, ]", "", found[0]), text
    )
    if (worded := _WITH_WORDS.fullmatch(text)) and not re.search("[万亿千百]", worded[2]):
        words = [word.lower() for word in worded[2].split()]
        if _NOT_UNITS.isdisjoint(words):
            scale = _SCALES.get(words[0].removesuffix("s"))
            return f"{worded[1]} \\times {scale}" if scale else worded[1]
    return text


def plain_number(text: str) -> Fraction | None:
    """Exact, so that integers beyond 2^53 stay apart."""
    return Fraction(text) if re.fullmatch(_NUMBER, text) else None
