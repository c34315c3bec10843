"""Compares the answers that need no algebra, or that algebra would misread: numbers, words, clock times, bases."""

import math
import re
from typing import NamedTuple

from rlzoo.tasks.grading.notation import PROSE, plain_number
from rlzoo.tasks.grading.units import SMALL_NUMBERS, is_word, quantity, units_agree

_CLOCK = re.compile(r"([01]?\d|2[0-4])(?::([0-5]\d)(?::([0-5]\d))?)?(?:([ap])\.?m\.?|o'clock)?", re.IGNORECASE)
_BASED = re.compile(r"(-?)\(?([0-9A-Za-z.]+?)\)?(?:_\{?\(?(?:base)?|\(?(?:in)?base)(\d+|[a-z]{3,12})\)?\}?")
_CHAIN = re.compile(r"\d{1,20}(?:(?:--?\d{1,20}){1,20}|(?:/\d{1,20}){2,20})")
_FLOAT_NOISE = re.compile(r"-?\d{1,8}\.(?=\d{9,18}$)\d*?(?:0{8}|9{8})\d{1,2}")
_BASE_NAMES = {name: str(number) for number, name in enumerate(SMALL_NUMBERS)}


class Comparison(NamedTuple):
    equal: bool
    reason: str


def _compared(equal: bool, what: str) -> Comparison:
    return Comparison(equal, f"the same {what}" if equal else f"a different {what}")


def squeezed(text: str) -> str:
    """Without spaces, except those that keep two numbers apart."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text.replace(PROSE, ""))


def compare_literals(gold: str, answer: str) -> Comparison | None:
    """None when these tidied texts need algebra."""
    if squeezed(gold) == squeezed(answer):
        return Comparison(True, "the same text")
    kinds = (_chains, _clock_times, _based, _numbers, _words)
    return next((found for kind in kinds if (found := kind(gold, answer))), None)


def _chains(gold: str, answer: str) -> Comparison | None:
    """Whole numbers with dashes or several slashes between them are a date, a score or a range, and no sum."""
    wanted, given = (quantity(text) for text in (gold, answer))
    texts = [squeezed(each.value) for each in (wanted, given)]
    if not any(map(_CHAIN.fullmatch, texts)) or re.search("[=,;]", gold + answer):
        return None
    first, second = (re.sub(r"(?<!\d)0+(?=\d)", "", text).replace("--", "-") for text in texts)
    return _compared(first == second and units_agree(wanted.unit, given.unit), "date, score or range")


def _clock_times(gold: str, answer: str) -> Comparison | None:
    texts = squeezed(gold), squeezed(answer)
    times = [found for text in texts if (found := _CLOCK.fullmatch(text))]
    if all(found[0].isdigit() for found in times):
        return None
    if len(times) == 1:
        # 5:12 may be a ratio. It is taken for one against 1:2, or against 5/12 if that is in lowest terms.
        hour, minute, *_ = times[0].groups()
        if "=" in gold + answer or all(":" in text for text in texts):
            return None
        ratio = times[0][0] == f"{hour}:{minute}" and math.gcd(int(hour), int(minute)) == 1
        if ratio and not {f"{hour}/{minute}", rf"\frac{{{hour}}}{{{minute}}}"}.isdisjoint(texts):
            return _compared(True, "ratio")
        return _compared(False, "clock time")
    halves = [(found[4] or "").lower() for found in times]
    hours = [int(found[1]) for found in times]
    if any(halves):
        known = all(half or not 0 < hour <= 12 for half, hour in zip(halves, hours, strict=True))
        hours = [hour % 12 + 12 * (half == "p") if half else hour for half, hour in zip(halves, hours, strict=True)]
        hours = hours if known else [hour % 12 for hour in hours]
    first, second = ((hour, found[2] or "00", found[3] or "00") for hour, found in zip(hours, times, strict=True))
    return _compared(first == second, "clock time")


def _based(gold: str, answer: str) -> Comparison | None:
    """The digits and the base must both match. An answer may leave the gold's base unsaid."""

    def read(text: str) -> tuple[str, str | None]:
        found = _BASED.fullmatch(text := re.sub(r"^\{([^{}]*)\}", r"\1", squeezed(text)))
        # x_1 and 2a_3 are variables.
        if found and re.fullmatch(r"[\d.]+|[\dA-Fa-f]{2,}", found[2]):
            base = _BASE_NAMES.get(found[3], found[3])
            if base.isdigit() and len(base) < 3 and (int(base) > 10 or not re.search("[A-Za-z]", found[2])):
                return found[1] + found[2].upper().lstrip("0"), base
        return text.upper().lstrip("0"), None

    (wanted, wanted_base), (digits, base) = read(gold), read(answer)
    if not (wanted_base or base) or "=" in gold + answer:
        return None
    return _compared(wanted == digits and base in (None, wanted_base or "10"), "numeral or base")


def _numbers(gold: str, answer: str) -> Comparison | None:
    wanted, given = (quantity(_BASE_NAMES.get(squeezed(text).lower(), text)) for text in (gold, answer))
    numbers = plain_number(wanted.value), plain_number(given.value)
    if None in numbers:
        return None
    if _FLOAT_NOISE.fullmatch(wanted.value) and len(wanted.value.strip("-0.")) > 15 and numbers[0] != numbers[1]:
        numbers = plain_number(f"{float(wanted.value):.14g}"), numbers[1]  # as a program prints 0.1 + 0.2
    if numbers[0] == numbers[1] and not units_agree(wanted.unit, given.unit):
        return _compared(False, "unit")
    return _compared(numbers[0] == numbers[1], "number")


def _words(gold: str, answer: str) -> Comparison | None:
    """Letters in a word or a sequence keep their order, where those of a product need not."""
    texts = [re.sub(r"^\((.*)\)$", r"\1", squeezed(text)) for text in (gold, answer)]
    if not all(re.fullmatch(r"[^\W\d_]+(?:[-'.][^\W\d_]{2,})*", text) for text in texts):
        return None
    first, second = (re.sub(r"[-'.]", "", text) for text in texts)
    if len(first) == len(second) == 1:
        choice = first.upper() in "ABCDE" and bool(re.search(rf"[({PROSE}]", gold + answer))
        return _compared(first == second or (choice and first.upper() == second.upper()), "letter")
    runs = re.findall(rf"{PROSE}?[^\W\d_]{{2,}}", f"{gold} {answer}")
    spoken = any(is_word(run.lstrip(PROSE)) or run.lstrip(PROSE).lower() == "no" for run in runs)
    ordered = any(run[0] == PROSE or run.isupper() or (run[2:] and re.search("[aeiou]", run)) for run in runs)
    if not spoken and not ordered:
        return None
    return _compared(first.casefold() == second.casefold() if spoken else first == second, "word")
