"""Tells a unit, which may be left out of an answer, from words and letters that change its value."""

import re
from typing import NamedTuple

from rlzoo.tasks.grading.notation import FUNCTIONS, NUMBER, PROSE, TRIGONOMETRY, plain_number, positional

# Each entry holds the spellings of one measure. Plurals in -s need none.
_SPELLINGS = """
m meter metre 米|cm centimeter centimetre 厘米|mm millimeter millimetre|km kilometer kilometre 千米|nm nanometer|dm
in inch inches|ft foot feet|yd yard|mi mile|acre|ha hectare|g gram 克|kg kilogram 千克|mg milligram|lb pound|oz ounce
ton tonne|L l liter litre|ml milliliter millilitre|cc|gal gallon|cup|pint|qt quart|tsp teaspoon|tbsp tablespoon
s sec second 秒|ms millisecond|min minute 分钟|h hr hour 小时|day|week|month|yr year|degree deg ° 度|rad radian
C celsius|F fahrenheit|K kelvin|N newton|J joule|kj|W watt|kw|kwh|V volt|A amp ampere|ohm Ω|hz hertz|khz|mhz|pa pascal
kpa|atm|ev|kev|mev|mol mole|cal calorie|kcal|db|kb|mb|gb|rpm|dollar usd|cent|euro|yuan 元|north|south|east|west
"""
_MEASURES = {name: entry.split()[0] for entry in re.split(r"[|\n]", _SPELLINGS) for name in entry.split()}
_MEASURES |= {"mph": "mi h", "kph": "km h", "kmph": "km h"}
_POWERS = {"square": "2", "sq": "2", "squared": "2", "2": "2", "cubic": "3", "cu": "3", "cubed": "3", "3": "3"}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"lakh": 10**5, "crore": 10**7, "万": 10**4, "亿": 10**8}
SMALL_NUMBERS = re.split(
    " ",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty",
)
_CHANGES_THE_VALUE = re.compile(
    rf"(?:{'|'.join([*SMALL_NUMBERS, *_SCALES])}|\w{{0,9}}ill(?:ion|iard|ón|one)\w{{0,3}}"
    rf"|(?:thir|for|fif|six|seven|eigh|nine)ty|{FUNCTIONS})(?:th)?s?"
    r"|mio|mrd|mille|tausend|hundert|dutzend"
    r"|half|halves|halved|thirds?|(?:fif|eigh|nin|twelf|twentie)ths?|double[ds]?|triple[ds]?|twice|mil|grand|factorial"
    r"|plus|minus|negative|negated|divided|multiplied|over|power|root|radical|mod|modulo|remainder|base|binary|octal|hex"
    r"|and|or|not|nor|but|than|least|most|above|below|under|less|fewer|onwards?|upwards?|except|unless|maximum|minimum"
    r"|max|maybe|perhaps|possibly|probably|wrong|incorrect|false|impossible|something|ish|repeating|recurring|reversed"
    r"|alpha|beta|gamma|delta|theta|lambda|sigma|omega|phi|tau|infinity|imaginary|permille|reciprocal|inverse"
    r"|(?s:.*[万亿千百十半负倍之多余几不非上下方].*)"
)
_CURRENCY = re.compile(
    r"(?P<dollar>\\\$|\bdollars?\b|\busd\b)|(?P<cent>¢|(?<!per )\bcents?\b|\bpenn(?:y|ies)\b|\bpence\b)"
    r"|(?P<euro>€|\beuros?\b)|(?P<pound>£|\bpounds?\b)|(?P<yuan>¥|元|\byuan\b|\byen\b)|(?P<rupee>₹|\brupees?\b)"
)
_SYMBOL = re.compile(r"[kMGmnp](?:Pa|Hz|eV|Wh|mol|[WJNVACFTBsL])|Wb|T|AU|[A-Z]{2,3}s")
_VALUE_ENDS = re.compile(rf"[\d}})\]%]|\\pi(?![A-Za-z])|(?<![A-Za-z\\{PROSE}])[A-Za-z](?= {PROSE})")
_WORD = re.compile(rf"{PROSE}?[^\W\d_]+|°")
_BETWEEN_WORDS = re.compile(r"(?:[ ./()-]|\^(?:\{ ?-?[1-4] ?\}|[1-4]))*")


class Quantity(NamedTuple):
    value: str
    unit: tuple[str, ...] = ()


def quantity(text: str) -> Quantity:
    """Tidied text as a value and the unit that follows it, if any."""
    for end in _VALUE_ENDS.finditer(text, max(0, len(text) - 80)):
        value, tail = text[: end.end()], re.sub(r"\\Omega\b", f" {PROSE}ohm", text[end.end() :])
        tail = re.sub(rf"\\mu ?{PROSE}", f" {PROSE}micro", re.sub("(?<=[万亿])|(?<=平方|立方)", " ", tail))
        tail = tail.replace("平方", " square").replace("立方", " cubic")
        if not re.match(rf" ?(?:\(? ?{PROSE}|\([a-z]{{3}}|[^\W\d_]|°)", tail):
            continue
        tail = tail.replace(r"\cdot", " ")
        if "°" in tail and re.search(TRIGONOMETRY, value):
            continue
        if not _BETWEEN_WORDS.fullmatch(_WORD.sub("", tail)) or tail.count("(") != tail.count(")"):
            continue
        words, scale = _WORD.findall(tail), 1
        while words and (name := _stem(words[0].lstrip(PROSE))) in _SCALES:
            words, scale = words[1:], scale * _SCALES[name]
        if not _is_unit(words, value, tail):
            continue
        value = positional(value)
        if scale > 1:
            number = plain_number(value)
            whole = number is not None and (number * scale).denominator == 1
            value = str(number * scale) if number is not None and whole else rf"({value}) \cdot {scale}"
        names = [_measure(word) or _stem(word) for word in (word.lstrip(PROSE) for word in words)]
        return Quantity(value, (*" ".join(names).split(), *re.findall("[23]", tail)))
    return Quantity(positional(text))


def _stem(word: str) -> str:
    return word.lower().removesuffix("s") if len(word) > 2 else word


def _measure(word: str) -> str | None:
    """A single letter's case matters."""
    return _MEASURES.get(word) or (_MEASURES.get(word.lower()) or _MEASURES.get(_stem(word)) if word[1:] else None)


def _is_unit(words: list[str], value: str, tail: str) -> bool:
    names = [word.lstrip(PROSE) for word in words]
    if not words:
        return True
    if len(words) > 5 or names[0].lower() in ("squared", "cubed") or (names[0] == "times" and names[1:]):
        return False
    if words[0].isascii() and words[0][0] != PROSE:
        # Letters that are not set as text may be variables: 6xy, 2mg, n + 3 m.
        first = names[0]
        if re.search(r"[A-Za-z]", re.sub(r"\\[A-Za-z]+", "", positional(value).rpartition("=")[2])):
            return False
        if not tail.startswith(" "):
            if first not in ("cm", "mm", "km", "kg", "ft", "mph") and not (len(first) > 3 and _measure(first)):
                return False
        elif len(first) == 1 and not (first == "m" and re.fullmatch(rf"(?:.*= ?)?{NUMBER}(?: ?\\pi)?", value)):
            return False
        if len(first) == 1 and names[1:] and "/" not in tail:
            return False
    return all(
        _measure(name)
        or (name != words[place] and _SYMBOL.fullmatch(name))
        or name in _POWERS
        or (place and name in ("of", "a"))
        or (is_word(name) and not _CHANGES_THE_VALUE.fullmatch(name.lower()))
        for place, name in enumerate(names)
    )


def is_word(letters: str) -> bool:
    """Whether these letters look like a word rather than a product of variables."""
    if not letters.isascii():
        return not re.search("[\u0370-\u03ff]", letters)  # Greek letters are variables
    in_a_row = "".join(sorted(letters.lower())) in "abcdefghijklmnopqrstuvwxyz"
    if re.search("x[yz]|y[xz]", letters) and len(letters) < 5:
        return False
    return len(letters) > 2 and bool(re.search("[aeiou]", letters.lower())) and not in_a_row and letters[1:].islower()


def currency(text: str) -> str | None:
    """Of text as it was written, since tidying drops the signs. A lone $ opens no formula."""
    if re.fullmatch(r"\s*\$ ?\d[^$]*", text):
        return "dollar"
    found = _CURRENCY.search(text.lower())
    return found and found.lastgroup


def units_agree(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """A missing unit agrees with any. Units are never converted."""
    if not first or not second:
        return True
    measures = [{word for word in unit if word in _MEASURES} for unit in (first, second)]
    powers = [{_POWERS[word] for word in unit if word in _POWERS} for unit in (first, second)]
    if all(measures):
        same = measures[0] == measures[1] or ({"degree"} in measures and "degree" in measures[0] & measures[1])
        return same and powers[0] == powers[1]
    return powers[0] == powers[1] and not ("unit" not in first + second and set(first).isdisjoint(second))
