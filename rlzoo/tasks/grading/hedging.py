"""Tells a response that offers several answers from one that corrects itself."""

import re

from rlzoo.tasks.grading.choices import read_choice

_TYPOGRAPHY = re.compile(r"\\(?:text\w*|mbox|q?quad)|\\[\s,;!()\[\]]|\n *(?:[-•]|\d+[.)]) |[\s$*{}]")
_DOUBT = (
    r"\b(?:maybe|perhaps|possibl[ey]|possibility|alternative(?:ly)?|otherwise|either|equally|depending|unless|guess"
    r"|(?:could|might|may)(?: well)? be(?! \w+(?:ed|en|nd)\b)|else|failing that"
    r"|also (?:be|works?|valid)|another (?:answer|option|candidate)"
    r"|if not|if (?:that|this) is (?:wrong|not)"
    r"|(?:option|candidate) (?:\w|one|two|three)\b|(?:second|other) (?:candidate|option)"
    r"|versus|vs)\b|可能|也许|或许|也可以|否则"
)
_HEDGE = re.compile(rf"{_DOUBT}|(?:^|[.,;(])[^\w.,;(]*or\b|\bor\W*$|或", re.IGNORECASE)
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
_DENIAL = re.compile(
    r"(?:(?:\b(?:not|never|cannot|instead of|rather than|other than|anything but)|n['\u2019]t)"
    r"(?: +(?:be|equals?|to|just|[a-z]{2,12}ly)){0,3}|\\neq?|≠|不是|不等于|不为)[ :]*$",
    re.IGNORECASE,
)
_DISOWNING = re.compile(
    r"(?:, )?(?:which )?(?:is|was|would be)(?: (?:wrong|incorrect|false)|(?: not|n't) (?:the answer|right|correct))\b"
)
_LETTER = r"(?:(?i:option|choice) +)?(?:\( *[A-J] *\)|[B-H]\b|[AIJ](?=[.,;)]|$))"
_SECOND_CHOICE = re.compile(
    r"[\s,.(]*+(?:(?i:or +|/ *|(?:(?:or|but|though|although)\b[\sa-z,]{0,12}?\b)?"
    rf"(?:maybe|perhaps|possibly|(?:could|might|may)(?: also)? be) +){_LETTER}"
    rf"|(?i:(?:actually|wait|oops|no,)[\sa-z,.']{{0,30}}? )?{_LETTER}(?=\.| *$))"
)


def words_of(text: str) -> str:
    """Without the delimiters, bullets and emphasis that surround a box."""
    return _TYPOGRAPHY.sub(" ", text).strip()


def hedges(between: str) -> bool:
    """Whether the words between two answers offer the second beside the first, rather than in its place."""
    near = between if len(between) < 200 else re.split(r"[.!?] +(?=[A-Z])", between[-200:])[-1]
    doubts = list(_HEDGE.finditer(near))
    if not doubts:
        return False
    # "Or the final answer is" concludes nothing, and "if that is wrong" corrects nothing.
    settled = _CONCLUSION.search(near, doubts[-1].end()) and not re.match(r"\W*or\b", near, re.IGNORECASE)
    return not settled and not corrects(_HEDGE.sub("", near))


def is_denied(before: str, after: str) -> bool:
    """Whether the words right beside a box say that it is not the answer."""
    return bool(_DENIAL.search(words_of(before[-60:])) or _DISOWNING.match(words_of(after[:60])))


def corrects(words: str) -> bool:
    return bool(_CORRECTION.search(words))


def has_second_guess(before: str, answer: str, after: str) -> bool:
    """Whether another value is offered right beside the answer, outside any box or answer line."""
    before, after = words_of(before[-80:]), words_of(after[:80])
    if _SECOND_GUESS.match(after):
        return True
    beside = _SECOND_CHOICE.match(after) or re.search(r"\b[A-J]\)? +or$", before)
    if beside and (choice := read_choice(answer)) and re.findall(r"\b[A-J]\b", beside[0])[-1:] != [choice.letter]:
        return True
    # Only between integers, since "1/5, or 20 percent" is one answer in two forms.
    other = re.match(r"[\s,(]*or +(-?\d+)[\s)]*(?:\.(?!\d)|$)", after)
    if not other and not after[:1].isalpha():
        other = re.search(r"(?:\b(?:is|be|[Ee]ither)|:) +(-?\d+) +or$", before)
    return bool(other and re.fullmatch(r"-?\d+", answer) and other[1] != answer)
