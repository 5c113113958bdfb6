"""One spelling for each number in a text."""

import re
import unicodedata
from decimal import Context, Decimal, Inexact
from fractions import Fraction

CURRENCY = "[$¢£¥€₹₩₽]"

_SMALL = [
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_VALUES = {word: n for n, word in enumerate(_SMALL)} | {word: 10 * n for n, word in enumerate(_TENS, start=2)}
_POWERS = {"%": -2, "percent": -2, "per cent": -2, "hundred": 2, "thousand": 3, "million": 6, "billion": 9}
_UNIT = r"(?:[kcmn]?m|[km]?g|m?l|m?s|[kmgt]b|[kmg]?hz|k?w|v|h|min|mph|lbs?|oz|ft|[ap]m)\b|°"
# After any other word, as in "Python 3.10", a decimal without a unit may be a version.
_BEFORE_AMOUNTS = {
    *("is", "are", "was", "were", "be", "it's", "of", "to", "at", "by", "and", "or", "about", "around", "roughly"),
    *("approximately", "exactly", "only", "equals", "cost", "costs", "answer", "total"),
}

# These three come before Unicode's normalisation, which would read 10³ as 103 and 1½ as 11/2.
SUPERSCRIPT = re.compile("[⁺⁻]?[⁰¹²³⁴-⁹]+")
_SUBSCRIPT_OR_FRACTION = re.compile(r"(?<=\d)(?:([₀-₉]+)|(?=[¼-¾⅐-⅞]))")
_THIN_SPACE = re.compile(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}\b)")
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        ("\N{MINUS SIGN}", "-"),
        (r"\s*\N{FRACTION SLASH}\s*|(?<=\d)\s*/\s*(?=\d)", "/"),
        (r"\\(?=[$%])|\\!", ""),
        (r"\$([^$]+)\$(?!\d)", r"\1"),
        (r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r" \1/\2"),
        (r"\{,\}", ","),
        (r"(?:\^|(?<=\d)\*\*(?=\d))(?:[{(]([-+]?\d+)[})])?", r"^\1"),
        (r"(?<=\d)\s*(?:[x\u00d7*·]|\\times|\\cdot)\s*10\^(?=[-+]?\d)", "e"),
        (r"([\[(]\s*-?[\d.]+),(?=[\d.]+\s*[\])])", r"\1, "),  # the ends of an interval, and no thousands
        (rf"(-?)({CURRENCY})\s*(?=-?\.?\d)", r" \2 \1"),
        (rf"(?<![\w.,])(-?\d[\d.,]*)\s?({CURRENCY})(?!\s*\d)", r"\2 \1"),
        (rf"(?<=\d)(?={_UNIT})", " "),
    )
]
_IN_WORDS = re.compile(rf"\b(?:({'|'.join(_TENS)})[ -](?=(?:{'|'.join(_SMALL[1:10])})\b))?({'|'.join(_VALUES)})\b")
_NUMBER = re.compile(
    r"""
    (?<![\w.^/]) (?<!\d[,:]) (?:(?<![\w)])(?P<sign>[-+]))?
    (?: (?:(?P<whole>[1-9]\d{0,30})\ )? (?P<above>[1-9]\d{0,30}) / (?P<below>[1-9]\d{0,30})
      | (?P<base>[1-9]\d{0,5}) \^ (?P<power>[-+]?\d{1,2})
      | (?P<decimal> (?:(?:[1-9]\d{0,2}(?:,\d{3}){1,20}|[1-9]\d{0,60}|0) (?:\.\d{1,60})? | \.\d{1,60})
                   (?:e[-+]?\d{1,3})?)
    )
    (?![\w^]|[.,:/]\d)
    (?:\s*(?P<scale>%|(?:per\ ?cent|hundred|thousand|[mb]illion)\b))?
    """,
    re.VERBOSE,
)
_WORD_BEFORE = re.compile(r"([a-z']+) $")
_UNIT_AFTER = re.compile(rf" ?(?:{_UNIT}|dollars|euros|pounds)")


def plain_numbers(text: str) -> str:
    """The text in lower case, with equal numbers spelt alike. Dates, times, versions and codes such as 007 stay."""
    text = SUPERSCRIPT.sub(r"^\g<0>", _THIN_SPACE.sub("", re.sub(r"(\s)\s+", r"\1", text)))
    text = _SUBSCRIPT_OR_FRACTION.sub(lambda found: f" base {found[1]}" if found[1] else " ", text)
    text = unicodedata.normalize("NFKC", text).casefold()
    text = _IN_WORDS.sub(lambda found: str(_VALUES.get(found[1], 0) + _VALUES.get(found[2], 0)), text)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return _NUMBER.sub(_plain, text)


def _plain(number: re.Match[str]) -> str:
    if number["above"]:
        value = int(number["whole"] or 0) + Fraction(int(number["above"]), int(number["below"]))
    elif number["base"]:
        if number["sign"] == "-":  # -2^2 is read in two ways
            return number[0]
        value = Fraction(int(number["base"])) ** int(number["power"])
    elif _may_be_version(number):
        return number[0]
    else:
        value = Fraction(number["decimal"].replace(",", ""))
    value *= Fraction(10) ** _POWERS.get(number["scale"], 0) * (-1 if number["sign"] == "-" else 1)
    try:
        return f"{Context(prec=200, traps=[Inexact]).divide(Decimal(value.numerator), value.denominator):f}"
    except Inexact:
        return str(value)


def _may_be_version(number: re.Match[str]) -> bool:
    if number["scale"] or not re.fullmatch(r"\d+\.[1-9]\d*0", number[0]):
        return False
    before = _WORD_BEFORE.search(number.string, max(number.start() - 20, 0), number.start())
    return bool(before and before[1] not in _BEFORE_AMOUNTS and not _UNIT_AFTER.match(number.string, number.end()))
