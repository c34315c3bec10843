"""Reads tidied LaTeX with latex2sympy, and compares values with SymPy. Only the grader's worker imports it."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from sympy.core.evalf import PrecisionExhausted

from rlzoo.tasks.grading.notation import FUNCTIONS, PROSE, TRIGONOMETRY, positional
from rlzoo.tasks.grading.units import is_word

_SCRIPTS = r"(?:[_^](?:\{[^{}]*\}|\w)){0,8}"


class Unreadable(Exception):
    pass


@lru_cache(4096)
def read(text: str) -> Any:
    latex = _for_the_parser(text)
    # The parser would pass over these in silence: a base, a prime, an ellipsis, a gap between two numbers.
    if re.search(r"\d_|'|\.\.|(?<![_^\d])\d+ +\d", latex):
        raise Unreadable(text)
    try:
        config = ConversionConfig(lowercase_symbols=False)
        return latex2sympy(latex, is_real=True, normalization_config=None, conversion_config=config)
    except Exception:  # the parser raises the base class
        raise Unreadable(text) from None


def _for_the_parser(text: str) -> str:
    def letters(found: re.Match[str]) -> str:
        word = found[0].lstrip(PROSE)
        if re.fullmatch(FUNCTIONS, word):
            return f"\\{word} "
        if word.lower() in ("inf", "infinity"):
            return r"\infty "
        alone = not re.search(r"\S", found.string[max(0, found.start() - 1) : found.start()])
        if word[1:] and (found[0][0] == PROSE or (alone and is_word(word))):
            return rf"\text{{{word.lower() if is_word(word) else word}}}"
        # To the parser, I is the imaginary unit, T a transpose and d a differential.
        return re.sub(
            "[IT]" if re.search(r"\\int|\\frac\{d[^{}]*\}\{d", found.string) else "[ITd]", r"\\text{\g<0>}", word
        )

    text = re.sub(rf"(?<![\\A-Za-z])(?<!begin\{{)(?<!end\{{)(?<!name\{{){PROSE}?[A-Za-z]+", letters, positional(text))
    text = re.sub(r"\\Gamma(?! ?\()", r"\\text{Gamma0}", re.sub(rf"\\operatorname\{{({FUNCTIONS})\}}", r"\\\1 ", text))
    if re.search(TRIGONOMETRY, text):
        text = re.sub(r"((?<!\d)\d+(?:\.\d+)?|\\frac\{\d+\}\{\d+\}) ?°", r"(\\frac{\1 \\cdot \\pi}{180})", text)
    text = re.sub(r"(?<!\d)(\d+)!!", lambda found: f"({sympy.factorial2(int(found[1]))})", text.replace("°", ""))
    text = re.sub(r"(?<!\d)\.(?=\d)", "0.", text).replace("%", r"\%")
    text = re.sub(r"\\sqrt\[([3579])\]\{-(\d+)\}", r"(-\\sqrt[\1]{\2})", text)  # the real root
    # Left alone, n(n+1) would be a function's value, and 2(3) the mixed number 5.
    text = re.sub(
        rf"(\\[A-Za-z]+{_SCRIPTS})|([A-Za-eh-z]{_SCRIPTS}) ?(?=\()", lambda m: m[1] or rf"{m[2]} \cdot ", text
    )
    factor = r"(?<![_^\d.])(\d+) ?(?=\( ?[\d\\]|\{|\\binom|\\lfloor|\\lceil)"
    factor += r"|(\)|\\(?:frac|binom)\{\d+\}\{\d+\}|\\rfloor|\\rceil) ?(?=[\d(]|\\frac|\\binom)"
    return re.sub(factor, r"\1\2 \\cdot ", text)


def exact(value: Any) -> Any:
    """Evaluated, with each decimal as the fraction that it spells, and i as the imaginary unit."""
    changes = {each: sympy.Rational(str(each)) for each in value.atoms(sympy.Float)}
    changes |= {each: sympy.I for each in value.free_symbols if each.name == "i"}
    return value.xreplace(changes).doit()


def same_value(gold: Any, answer: Any) -> bool:
    if any(getattr(each, "is_Matrix", False) for each in (gold, answer)):
        gold, answer = gold.doit(), answer.doit()
        same_shape = getattr(gold, "shape", None) == getattr(answer, "shape", None)
        return same_shape and all(same_value(*pair) for pair in zip(gold, answer, strict=True))
    if not (isinstance(gold, sympy.Expr) and isinstance(answer, sympy.Expr)):
        return False
    if gold.is_Float != answer.is_Float and _rounds(*((gold, answer) if gold.is_Float else (answer, gold))):
        return True
    if gold == answer and gold.free_symbols:
        return True
    gold, answer = exact(gold), exact(answer)
    if gold.has(sympy.nan, sympy.zoo) or answer.has(sympy.nan, sympy.zoo):
        return False
    return gold == answer or _is_zero(gold - answer)


def _rounds(decimal: Any, other: Any) -> bool:
    """Whether a decimal of six or more places, and five or more significant digits, is `other` rounded."""
    _, digits, exponent = Decimal(str(decimal)).as_tuple()
    significant = len("".join(map(str, digits)).rstrip("0"))
    places = significant - len(digits) - int(exponent)
    if places < 6 or significant < 5 or other.free_symbols:
        return False
    if (fraction := exact(other)).is_Rational and (fraction * 10 ** (places + 3)).is_Integer:
        return False  # its own decimal is hardly longer, so it needs no rounding
    places -= max(0, significant - 14)  # a printed float's last digits are noise
    return bool(abs(exact(decimal) - exact(other)).evalf(30) <= sympy.Rational(1, 2 * 10**places))


def _is_zero(difference: Any) -> bool:
    """No tolerance, so that tiny values stay apart."""
    if difference.is_Number:
        return bool(difference == 0)
    symbols = sorted(difference.free_symbols, key=str)
    if not difference.has(sympy.Sum, sympy.Product, sympy.Integral):
        point = {symbol: sympy.Rational(17 + 6 * place, 7) for place, symbol in enumerate(symbols)}
        try:
            # One point shows most differences at once, where simplifying could take seconds.
            sample = difference.subs(point).evalf(15, strict=True, maxn=500)
            if sample.is_number and sample.is_finite and abs(sample) > 1e-10:
                return False
        except PrecisionExhausted:
            if not symbols:
                return True  # zero to 500 digits
    return bool(sympy.simplify(difference) == 0)


def constant_ratio(first: Any, second: Any) -> Any:
    """The nonzero number that takes one expression to the other, or None."""
    ratio = sympy.simplify(exact(first) / exact(second))
    return ratio if ratio.is_number and ratio.is_finite and ratio != 0 else None


def region(text: str) -> tuple[Any, Any] | None:
    """The variable, if one is named, and the real numbers that an interval, a union or an inequality describes."""
    value = read(text)
    if isinstance(value, sympy.Set):
        return None, value.xreplace({each: sympy.Rational(str(each)) for each in value.atoms(sympy.Float)}).doit()
    if not isinstance(value, sympy.core.relational.Relational | sympy.And) or len(value.free_symbols) != 1:
        return None
    unknown = sympy.Dummy(real=True)
    # 0 < f(x) < 1 is a range of f(x).
    (variable,) = value.atoms(sympy.core.function.AppliedUndef) or value.free_symbols
    parts = value.args if isinstance(value, sympy.And) else (value,)
    sides = (part.func(exact(part.lhs), exact(part.rhs)).subs(variable, unknown) for part in parts)
    return variable, sympy.Intersection(*(side.as_set() for side in sides))
