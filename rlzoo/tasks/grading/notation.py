"""One spelling for the many ways to write the same answer. Nothing here changes a value."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction

PROSE = "`"
"""Stands before each word that was set as text, so that `\\text{m}` stays apart from the variable m."""
NUMBER = r"[-+]?(?:\d{1,4000}(?:\.\d{0,1000})?|\.\d{1,1000})"
FUNCTIONS = r"(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|sqrt"
TRIGONOMETRY = r"(?<!arc)(?:sin|cos|tan|cot|sec|csc)(?!\^\{-1)"

_SYMBOLS = str.maketrans(
    dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}", "-")
    | dict.fromkeys("\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}\N{DOT OPERATOR}\N{BULLET OPERATOR}", r"\cdot ")
    | dict.fromkeys("€£¥₹\N{ZERO WIDTH SPACE}" + PROSE, "")
    | {"\N{FRACTION SLASH}": "/", "\N{DIVISION SLASH}": "/", "÷": "/", "\N{RATIO}": ":", "、": ",", "º": "°"}
    | {"π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "∓": r"\mp ", "√": r"\sqrt ", "∛": r"\sqrt[3] ", "∜": r"\sqrt[4] "}
    | {"≤": r"\le ", "⩽": r"\le ", "≥": r"\ge ", "⩾": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "∈": r"\in "}
    | {
        "\N{UNION}": r"\cup ",
        "∩": r"\cap ",
        "∅": r"\emptyset ",
        "⟨": "(",
        "⟩": ")",
        "\N{DOUBLE-STRUCK CAPITAL R}": r"\mathbb{R}",
    }
    | {"⌊": r"\lfloor ", "⌋": r"\rfloor ", "⌈": r"\lceil ", "⌉": r"\rceil ", "或": " or ", "和": " and "}
)
_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_ARGUMENT = rf"{_GROUP}|\\[A-Za-z]+|[^\s{{}}\\]"
_TEXT = re.compile(
    rf"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|bf|it|sf)|mbox|hbox|emph)\s*({_GROUP})"
    r"|\{\\(?:rm|bf) ([^{}]*)\}"
)
# Each command on the left is written as the one on the right.
_COMMANDS = {
    "(?:d|t|c|s|nice)frac": r"\\frac",
    "[dt]binom": r"\\binom",
    "le(?:q|qslant|qq)?": r"\\le ",
    "ge(?:q|qslant|qq)?": r"\\ge ",
    "neq": r"\\ne ",
    "lt": "<",
    "gt": ">",
    "times|ast": r"\\cdot ",
    "[lr]?vert|mid": "|",
    "langle": "(",
    "rangle": ")",
    "lbrace": r"\\{",
    "rbrace": r"\\}",
    "varnothing": r"\\emptyset",
    "lor|vee": " or ",
    "land|wedge": " and ",
    "colon": ":",
    "lg": r"\\log",
    "[lc]?dots": "...",
    "(?:text)?degree": "°",
    "displaystyle|textstyle|boxed|fbox|boldsymbol|bm|underline|euro|pounds|textdollar|[Bb]igg?[lr]?": "",
}


def tidy(answer: str) -> str:
    """LaTeX without its typography: no delimiters, currency, spacing commands or Unicode look-alikes."""
    text = _from_unicode(answer.replace("\frac", r"\frac"))
    if r"\begin" not in text:
        text = re.sub(r"\\\\(?=[A-Za-z]{2})", r"\\", text)  # escaped once too often
    text = re.sub(r"\\\\(?:\[\d+\w\w\])?", r"\\\\ ", text)
    text = re.sub(r"(?<=\d)(?:,\s*\\!|\s*\{\s*,\s*\}|,\\,|')(?:\s|\\[!,])*(?=\d{3}(?!\d))", "", text)
    text = re.sub(r"(?<=\d)\{,\}(?=\d)", ".", text).replace("{:}", ":")
    text = re.sub(r"\\?\$|\\[()\[\]!]|\\(?:left|right)(?:\.|(?![A-Za-z]))", "", text)
    text = re.sub(r"(?<!\\)\\[,;:>\s]|\\q?quad|\\(?:thin|en)space|\\hspace\{[^{}]*\}|[\s~]", " ", text)
    text = re.sub(r"(?<=[\w)])\*\*(?=[\d(]|-\d)|(?<=[\w)]) \*\* ", "^", text).replace("**", "").replace(r"\%", "%")
    text = re.sub(r"(?:\{\})?\^ *(?:\{ *\\circ *\}|\\circ(?![A-Za-z]))", "°", text)
    for names, written in _COMMANDS.items():
        text = re.sub(rf"\\(?:{names})(?![A-Za-z])", written, text)
    text = text.replace("<=", r"\le ").replace(">=", r"\ge ")
    text = re.sub(r"(?<=[A-Za-z]) ?!=", r"\\ne ", _TEXT.sub(_as_prose, text))
    text = re.sub(rf"(?<! ) *{PROSE}?(?<![A-Za-z])(?:per {PROSE}?cent|percent(?:age)?|pct)\b", "%", text)
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th|\^\{ *`?(?:st|nd|rd|th) *\}| `th)(?![A-Za-z])(?=$| )", "", text)
    text = re.sub(r" +", " ", re.sub(r'\\?["“”]', "", text)).strip()
    text = re.sub(rf"^(?:{PROSE}Final )?{PROSE}[Aa]nswer ?: ?", "", text)
    return _numbers(_braced(re.sub(r"(?<!\.)\.$", "", text.rstrip("。*, ")).rstrip()))


def _from_unicode(text: str) -> str:
    text = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda found: f"^{{{found[0]}}}", text)
    text = re.sub("[₀-₉]+", lambda found: f"_{{{found[0]}}}", text)
    text = re.sub("[¼-¾⅐-⅞]", r" \g<0>", text).translate(_SYMBOLS)
    text = unicodedata.normalize("NFKC", text)
    text = re.sub("(?<!\\d)(\\d+)\N{FRACTION SLASH}(\\d+)", r"\\frac{\1}{\2}", text).translate(_SYMBOLS)
    return re.sub("(?:\\d[\u0304\u0305])+", lambda found: rf"\overline{{{found[0][::2]}}}", text)


def _as_prose(found: re.Match[str]) -> str:
    inside = _TEXT.sub(_as_prose, found[1][1:-1] if found[1] else found[2])
    words = re.sub(rf"(?<![\\A-Za-z{PROSE}])(?<!\d(?=[eE][-+]?\d))[A-Za-z]+", rf"{PROSE}\g<0>", inside)
    return f"{{{words}}}" if found.string.endswith(("^", "_"), 0, found.start()) else f" {words} "


def _braced(text: str) -> str:
    """Every fraction and root with its braces."""

    def group(argument: str) -> str:
        return f"{{{_braced(argument[1:-1]).strip() if argument[0] in '{(' else argument}}}"

    text = re.sub(r"(?<![\\A-Za-z])(sqrt|pi)(?![A-Za-z])", r"\\\1 ", re.sub(rf"{PROSE}(?=(?:sqrt|pi)\b)", "", text))
    for infix, command in (("over", "frac"), ("choose", "binom")):
        innermost = rf"(?:^|\{{)(?![^{{}}]*+\{{)([^{{}}]+)\\{infix}(?![A-Za-z])([^{{}}]+)\}}?"
        text = re.sub(innermost, rf"{{\\{command}{{\1}}{{\2}}}}", text)
    text = re.sub(
        rf"\\(frac|binom) *({_ARGUMENT}) *({_ARGUMENT})", lambda m: rf"\{m[1]}{group(m[2])}{group(m[3])}", text
    )
    root = rf"\\sqrt *+(\[[^\[\]]*\])? *({_PARENTHESES}|\d+(?:\.\d+)?|\\frac{_GROUP}{_GROUP}|{_ARGUMENT})"
    text = re.sub(root, lambda found: rf"\sqrt{found[1] or ''}{group(found[2])}", text)
    return re.sub(rf"\^ *({_PARENTHESES}|-\d+)", lambda found: f"^{group(found[1])}", text).strip()


def _numbers(text: str) -> str:
    def joined(found: re.Match[str]) -> str:
        return found[0].replace(" ", "")

    text = re.sub(r"(?<![\d._^])[1-9]\d{0,2}(?: \d{3})+(?![\d/])|\.\d{3}(?: \d{3})*(?: \d{1,3})(?!\d)", joined, text)
    text = re.sub(r"^(-?0),(?=\d{3}$)", r"\1.", re.sub(r"^([-+]) ", r"\1", text))
    text = re.sub(r"(?<![\d._^/])(\d+) (\d+)/(\d+)(?![\d.])", r"\1\\frac{\2}{\3}", text)
    text = re.sub(r"\\dot ?\{?(\d)\}?(?:(\d*)\\dot ?\{?(\d)\}?)?", r"\\overline{\1\2\3}", text)
    text = re.sub(r"(?=\.\d++ ?\.\.\.)(\.\d{0,20}?)(\d{1,20}?)\2{2,} ?\.\.\.", r"\1\\overline{\2}", text)
    text = re.sub(r"^(-?\d+\.)\((\d+)\)$", r"\1\\overline{\2}", text)
    return re.sub(r"(?<!\d)(\d{0,99})\.(\d{0,99}) ?\\(?:overline|bar) ?(?:\{(\d{1,99})\}|(\d))", _repeating, text)


def _repeating(found: re.Match[str]) -> str:
    fixed, cycle = found[2], found[3] or found[4]
    value = (int("0" + found[1] + fixed) + Fraction(int(cycle), 10 ** len(cycle) - 1)) / 10 ** len(fixed)
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def without_thousands_commas(text: str) -> str:
    """Not between brackets, where (1,100) is a pair."""
    brackets = text.replace("[", "(").replace("]", ")")
    spans = [(text.find("\\{"), text.rfind("\\}")), (brackets.find("("), brackets.rfind(")"))]

    def joined(found: re.Match[str]) -> str:
        return found[0] if any(0 <= start < found.start() < end for start, end in spans) else found[0].replace(",", "")

    return re.sub(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)", joined, text)


def positional(text: str) -> str:
    """7.2e3, and 7.2 \\cdot 10^3 when that is all there is, as 7200."""
    text = re.sub(rf"^({NUMBER}) ?(?:\\cdot|\*|x) ?10\^(?:\{{ ?([-+]?\d{{1,3}}) ?\}}|(\d{{1,3}}))$", r"\1e\2\3", text)
    text = re.sub(rf"(?<=\d {PROSE}[eE][-+]) ", "", text)
    scientific = (
        rf"(?<![\w.^])(\d++\.?\d*|\.\d+)(?:[eE]| {PROSE}[eE] ?)(?:([-+]?\d{{1,3}})|\{{([-+]?\d{{1,3}})\}})(?![\w.])"
    )
    return re.sub(scientific, lambda found: f"{Decimal(f'{found[1]}e{found[2] or found[3]}'):f}", text)


def plain_number(text: str) -> Fraction | None:
    """Exact, so that integers beyond 2^53 stay apart."""
    return Fraction(text) if re.fullmatch(NUMBER, text) else None
