"""Answers to multiple-choice questions: a letter, with or without the text of its choice."""

import re
from typing import NamedTuple

from rlzoo.tasks.grading.notation import PROSE, tidy

_LONGEST = 2000
_NAMED = re.compile(r"(?:the )?(?:option|choice|letter) |选项? ?", re.IGNORECASE)
# A - 3, A:3 and (a)(b) are mathematics, so these marks need a space, a word or a capital to go with them.
_LETTER_FIRST = re.compile(
    r"(?:\( ?([A-J]) ?\)|\[([A-J])\]|([A-J])\))[.:,]?(?: ?— ?| - (?=[A-Za-z]{3}| ?\d+$)| ?)"
    r"|\(?([a-j])\)[.:]?(?: |$)"
    r"|([A-J])(?:[.:](?: |$|(?=[^\W\d]{3}|[^\x00-\x7f]))|\.(?=\d)| ?— ?| -+ (?=[A-Za-z]{3})| (?=\([^,()]+\)$)|$)"
)
_LETTER_AS_TEXT = re.compile(rf"{PROSE}([A-J])(?: ?: ?| -+ | (?=\d))")
_LETTER_LAST = re.compile(r"(-?[\d.]+) \((?:option |choice )?([A-J])\)")
_NO_TEXT = re.compile(
    r"[-+] |[*/^_=<>,;&|)]|\\(?:cdot|cup|cap)\b|(?:or|and|but|maybe|perhaps|wrong|incorrect)\b|[A-Ja-j]$"
    r"|(?:is|was|would|seems?|can ?not be|can't be) (?:wrong|incorrect|false|not|right|correct|it|the answer)\b"
)
_ANOTHER = re.compile(
    r"(?<!\w)[(\[] ?([A-Ja-j]) ?[)\]]|(?<![^ ,;])([A-Ja-j])\)(?= |$)|(?<![^ ,;])([A-J])[.:] "
    r"|(?:^|[,;/&|(] ?|\b(?i:or|and|maybe|perhaps|possibly|probably|also|be|actually|rather|is|option|choice):? )"
    r"([B-H](?![\w=(^])(?! [=+-])|[AIJa-j](?=$|[.,;?)]| (?:or|and|too|also|instead)\b))"
)


class Choice(NamedTuple):
    letter: str
    text: str
    """Empty for a letter alone."""


def read_choice(answer: str) -> Choice | None:
    """None for anything but one choice. Two choices are a hedge."""
    tidied = tidy(answer) if len(answer) <= _LONGEST else ""
    plain = tidied.replace(PROSE, "")
    start = named.end() if (named := _NAMED.match(plain)) else 0
    if found := _LETTER_FIRST.match(plain, start):
        text = plain[found.end() :]
    elif found := _LETTER_AS_TEXT.match(tidied):
        text = tidied[found.end() :].replace(PROSE, "")
    elif found := _LETTER_LAST.fullmatch(plain):
        return Choice(found[2], found[1])
    else:
        # A bare e or i is more often a number.
        return Choice(plain.upper(), "") if re.fullmatch("[a-d]", plain) else None
    letter = found[found.lastindex or 0].upper()
    others = {each[each.lastindex or 0].upper() for each in _ANOTHER.finditer(text)} - {letter}
    # "Both A and B" is the text of one choice.
    if _NO_TEXT.match(text) or (others and not re.fullmatch(r"(?i)(?:both|neither) \W?\w\W? \w+ \W?\w\W?", text)):
        return None
    return Choice(letter, _as_written(tidied, len(text)))


def is_initial(answer: str) -> bool:
    """Like E. coli, whose letter may as well be part of a name as the label of a choice."""
    return bool(re.fullmatch(r"[A-J]\. [a-z]+", tidy(answer[:_LONGEST]).replace(PROSE, "")))


def _as_written(tidied: str, length: int) -> str:
    """The last `length` characters, with words set as text again, so that a unit stays a unit."""
    characters = re.findall(f"{PROSE}?[^{PROSE}]", tidied)
    text = "".join(characters[len(characters) - length :])
    return re.sub(rf"{PROSE}([A-Za-z]+)", r"\\text{\1}", re.sub(r"^\(([^,()]+)\)$", r"\1", text))
