"""Whether two answers say the same: lists, tuples, equations and inequalities, taken apart down to their values."""

import re
from collections.abc import Sequence
from typing import Any

import sympy

from rlzoo.tasks.grading.algebra import Unreadable, constant_ratio, exact, read, region, same_value
from rlzoo.tasks.grading.literals import Comparison, compare_literals, squeezed
from rlzoo.tasks.grading.notation import PROSE, tidy, without_thousands_commas
from rlzoo.tasks.grading.units import quantity, units_agree

_OR, _AND = (rf"{PROSE}?(?<![A-Za-z\\]){word}(?![A-Za-z])" for word in ("or", "and"))
_LIST = rf"[,;]? ?(?:{_OR}|{_AND})|[,;]"
_EQUALS = r"=|\\in(?![A-Za-z])"
_UNEQUAL = r"[<>]|\\(?:le|ge|ne)(?![A-Za-z])"
_SET = r"\\(?:cup|cap|setminus|mathbb|emptyset)"


def compare(gold: str, answer: str) -> Comparison:
    gold, answer = tidy(gold), tidy(answer)
    readings = [(without_thousands_commas(gold), without_thousands_commas(answer))]
    counts = [len(_items(text)) for text in readings[0]]
    if (gold, answer) not in readings and max(counts) > 1 and not re.search(r"\d,0\d", f"{gold} {answer}"):
        readings.append((gold, answer))  # against a list, 30,150 is two numbers
    if any(_same(*reading) for reading in readings):
        return Comparison(True, "mathematically equal")
    if counts[0] != counts[1]:
        return Comparison(False, f"a different number of values: {counts[1]} against {counts[0]}")
    for name, text in zip(("gold answer", "answer"), readings[0], strict=True):
        try:
            read(quantity(text).value)
        except Unreadable:
            if max(counts) == 1:
                return Comparison(False, f"different text, and the {name} cannot be read as mathematics")
    return Comparison(False, "not equal")


def _same(gold: str, answer: str) -> bool:
    """What cannot be read or evaluated is not shown to be equal."""
    try:
        return _same_statement(_ungrouped(gold), _ungrouped(answer))
    except Exception:  # SymPy's errors share no base class
        return False


def _same_statement(gold: str, answer: str) -> bool:
    if not gold or not answer:
        return False
    if squeezed(gold) == squeezed(answer):
        return True
    wanted, given = _items(gold), _items(answer)
    if re.search(f"{_UNEQUAL}|{_SET}", gold + " " + answer) and _same_region(gold, answer):
        return True
    if wanted != [gold] or given != [answer]:
        return _same_lists(gold, answer)
    if literal := compare_literals(gold, answer):
        return literal.equal
    gold, answer = _without_approximation(gold), _without_approximation(answer)
    for pattern, same in ((_UNEQUAL, _same_inequality), (_EQUALS, _same_equation), (":", _same_ratio)):
        if _split(gold, pattern)[1:] or _split(answer, pattern)[1:]:
            return same(gold, answer)
    if _split(gold, r"\\cup")[1:]:
        return _matched(_split(gold, r"\\cup"), _split(answer, r"\\cup"))
    first, second = _bracketed(gold), _bracketed(answer)
    if first and second:
        same_ends = len(first) != 2 or gold[0] + gold[-1] == answer[0] + answer[-1]
        return same_ends and _in_order(first, second)
    return _same_quantity(gold, answer)


def _split(text: str, separator: str) -> list[str]:
    """At separators that no bracket encloses."""
    parts, start, depth = [], 0, 0
    for found in re.finditer(rf"(?P<cut>{separator})|(?P<open>[(\[{{]|\\begin)|[)\]}}]|\\end", text):
        if found["cut"] is None:
            depth += 1 if found["open"] else -1
        elif depth == 0:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]


def _inside(text: str, opening: str, closing: str) -> str | None:
    """What one pair of brackets around the whole text holds."""
    if not (found := re.fullmatch(f"(?:{opening})(.*)(?:{closing})", text)):
        return None
    depth = 0
    for bracket in re.findall(r"[(\[{)\]}]", found[1]):
        if (depth := depth + (1 if bracket in "([{" else -1)) < 0:
            return None
    return found[1].strip()


def _ungrouped(text: str) -> str:
    while (inside := _inside(text, r"\{", r"(?<!\\)\}")) is not None:
        text = inside
    builder = re.fullmatch(r"\\\{ ?[a-z] ?(?:\\in ?\\mathbb\{R\} ?)?[|:](.*)\\\}", text)
    return builder[1].strip() if builder else text


def _bracketed(text: str) -> list[str] | None:
    """The members of a tuple, or the ends of an interval."""
    members = _split(_inside(text, r"[(\[]", r"[)\]]") or "", "[,;]")
    return members if members[1:] else None


def _items(text: str) -> list[str]:
    """The members of a list or a set. A plus-or-minus makes two."""
    text = _inside(text, r"\\\{", r"\\\}") or text
    groups = _split(text, ";")
    if groups[1:] and all(_split(group, ",")[1:] for group in groups):
        return [f"({group})" for group in groups]
    signs = ({r"\pm": "+", r"\mp": "-"}, {r"\pm": "-", r"\mp": "+"})
    items = []
    for item in _split(text, _LIST):
        found = re.findall(r"\\(?:pm|mp)(?![A-Za-z])", item)
        # With two of \pm, nothing says whether the signs go together.
        if found.count(r"\pm") == 1 and not re.search(_SET, item):
            items += [item.replace(r"\pm", each[r"\pm"]).replace(r"\mp", each[r"\mp"]) for each in signs]
        else:
            items.append(item)
    return [re.sub(r"^([-+]) ", r"\1", item) for item in items]


def _same_lists(gold: str, answer: str) -> bool:
    wanted, given = _items(gold), _items(answer)
    if re.search(_UNEQUAL, gold) and any(
        _split(one, _OR)[1:] and _split(other, _AND)[1:] for one, other in ((gold, answer), (answer, gold))
    ):
        return False
    if len(wanted) != len(given):
        return 1 in (len(wanted), len(given)) and _list_as_one(gold, answer)
    # Against x=1, y=2, values without names come in that order.
    names = {_split(item, "=")[0].partition("_")[0] for item in wanted if "=" in item}
    if len(names) > 1 and "=" not in answer:
        return _in_order(wanted, given)
    return _matched(wanted, given)


def _list_as_one(gold: str, answer: str) -> bool:
    """A list against a single thing: a tuple without its brackets, x = {1, 2}, or one value in two forms."""
    wanted, given = _items(gold), _items(answer)
    single, text, items = (gold, answer, given) if len(wanted) == 1 else (answer, gold, wanted)
    value = _split(single, _EQUALS)[-1]
    if value != single and len(_items(value)) > 1:
        return _same(value, answer) if single is gold else _same(gold, value)
    if (members := _bracketed(value)) and value[0] + value[-1] == "()":
        if all(re.match("[a-z] ?=", item) for item in items):
            items = sorted(items, key=lambda item: item[0])
        unordered = re.search(rf"{_OR}|^\\\{{|\\pm", text)
        return not unordered and (_in_order(members, items) if single is gold else _in_order(items, members))
    return len(set(items)) > 1 and all(_same(gold, item) if single is gold else _same(item, answer) for item in items)


def _in_order(wanted: Sequence[str], given: Sequence[str]) -> bool:
    return len(wanted) == len(given) and all(map(_same, wanted, given))


def _matched(wanted: Sequence[str], given: Sequence[str]) -> bool:
    """Whether the two hold the same members, in any order."""
    left = list(given)
    for item in wanted:
        likeliest = sorted(left, key=lambda each: squeezed(each) != squeezed(item))
        if (partner := next((each for each in likeliest if _same(item, each)), None)) is None:
            return False
        left.remove(partner)
    return not left


def _without_approximation(text: str) -> str:
    """x = 1/3 \\approx 0.3 states 1/3, and x \\approx 3 states 3."""
    first, *rest = _split(text, r"\\approx")
    return rest[0] if rest and (not first or _is_name(first)) else first


def _is_name(text: str) -> bool:
    """Like x, f(2), S_1 or |AB|: it has no number of its own."""
    bare = re.sub(r"_(?:\{[^{}]*\}|\w)|\^\{-1\}|(?<=[A-Za-z])\([\w, ]*\)|\\(?:frac|sqrt|pi)", "", text)
    return bool(re.search(r"[^\W\d]", bare)) and not re.search(r"[\d=]", bare)


def _same_equation(gold: str, answer: str) -> bool:
    wanted, given = _split(gold, _EQUALS), _split(answer, _EQUALS)
    if len(wanted) == 1:
        # 2x + 3y - 1 = 0 is a line, not a way to say 0.
        return (given[-1] != "0" or _is_name(given[0]) or len(given) > 2) and _same(gold, given[-1])
    if len(given) == 1:
        return (_is_name(wanted[0]) or len(wanted) > 2) and _same(wanted[-1], answer)
    heads = [re.fullmatch(r"(\w)\(([a-z])\)", squeezed(side[0])) for side in (wanted, given)]
    if heads[0] and heads[1] and heads[0][1] == heads[1][1] and heads[0][2] != heads[1][2]:
        ours, theirs = (sympy.Symbol(head[2], real=True) for head in (heads[0], heads[1]))
        return same_value(read(wanted[-1]), read(given[-1]).subs({theirs: ours, ours: theirs}, simultaneous=True))
    if _same(wanted[0], given[0]) and _same(wanted[-1], given[-1]):
        return True
    first, second = (exact(read(side[0]) - read(side[-1])) for side in (wanted, given))
    return bool(first.free_symbols) and len(wanted) == len(given) == 2 and constant_ratio(first, second) is not None


def _same_inequality(gold: str, answer: str) -> bool:
    def links(text: str) -> list[tuple[str, Any]]:
        sides, signs = _split(text, _UNEQUAL), re.findall(_UNEQUAL, text)
        found = []
        for sign, left, right in zip(signs, sides[:-1], sides[1:], strict=True):
            gap = exact(read(quantity(right).value)) - exact(read(quantity(left).value))
            found.append(({">": "<", r"\ge": r"\le"}.get(sign, sign), -gap if sign in (">", r"\ge") else gap))
        return found

    def same(one: tuple[str, Any], other: tuple[str, Any]) -> bool:
        if one[0] != other[0] or not one[1].free_symbols:
            return False
        ratio = constant_ratio(one[1], other[1])
        return ratio is not None and (one[0] == r"\ne" or bool(ratio > 0))

    wanted, given = links(gold), links(answer)
    return len(wanted) == len(given) and any(all(map(same, wanted, order)) for order in (given, given[::-1]))


def _same_region(gold: str, answer: str) -> bool:
    """x < 1 or x > 2 against a union of intervals, say."""

    def whole(text: str) -> tuple[set[Any], Any]:
        variables, alternatives = set(), []
        for alternative in _split(text, rf",? ?{_OR}"):
            parts = [region(_split(part, r"\\in(?![A-Za-z])")[-1]) for part in _split(alternative, _AND)]
            found = [part for part in parts if part]
            if len(found) < len(parts):
                raise Unreadable(text)
            variables |= {variable for variable, _ in found if variable is not None}
            alternatives.append(sympy.Intersection(*(points for _, points in found)))
        return variables, sympy.Union(*alternatives)

    try:
        (ours, wanted), (theirs, given) = whole(gold), whole(answer)
        if len(ours | theirs) > 1 or (ours and wanted in (sympy.S.EmptySet, sympy.S.Reals)):
            return False
        return bool(wanted == given or wanted.symmetric_difference(given).is_empty)
    except Exception:  # other readings remain to be tried
        return False


def _same_ratio(gold: str, answer: str) -> bool:
    wanted, given = ([exact(read(term)) for term in _split(text, ":")] for text in (gold, answer))
    wanted, given = (terms if terms[1:] else [*terms, sympy.S.One] for terms in (wanted, given))
    return len(wanted) == len(given) and all(
        same_value(ours / wanted[-1], theirs / given[-1]) for ours, theirs in zip(wanted, given, strict=True)
    )


def _same_quantity(gold: str, answer: str) -> bool:
    wanted, given = quantity(gold), quantity(answer)
    if not units_agree(wanted.unit, given.unit):
        return False
    if (wanted.value, given.value) != (gold, answer):
        # What looks like a unit may be a variable after all, as in 6 m against m \cdot 6.
        return _same(wanted.value, given.value) or (PROSE not in gold + answer and same_value(read(gold), read(answer)))
    ours, theirs = (text.removesuffix("%").strip() for text in (gold, answer))
    if (ours == gold) == (theirs == answer):
        return same_value(read(ours), read(theirs))
    if ours != gold:
        return same_value(read(ours), read(answer)) or same_value(read(ours) / 100, read(answer))
    # A gold answer under 1 is more likely a share than a percentage, so 0.5% is not 0.5.
    as_written = same_value(read(gold), read(theirs)) and bool(abs(exact(read(gold))) >= 1)
    return as_written or same_value(read(gold), exact(read(theirs)) / 100)
