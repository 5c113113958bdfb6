"""Whether a worked solution ends in the right answer, by math-verify."""

import re

from math_verify import parse, verify

from trl_coverage.core.reasoning import after_reasoning

from .quantities import SUPERSCRIPT

Parsed = list[object]  # math-verify's readings of one answer, which only it looks into

_E_NOTATION = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?(-?\d{1,3})(?![\w.]\w|\w)")
_RAISED = str.maketrans("⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "+-0123456789")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
# After one of these, earlier boxes are steps or withdrawn, and no longer guesses.
_FRESH_START = re.compile(
    r"\b(?:wait|no|actually|mistake|wrong|incorrect|correction|final answer|therefore|thus|hence|so)\b", re.IGNORECASE
)
_VALUE = r"\$?-?\d+(?:,\d{3})*(?:[./]\d+)?\$?"
_CLOSING_LIST = re.compile(
    rf"(?<![\d,.]){_VALUE}(?:(?:,? or(?: maybe| perhaps| possibly)? |, (?:maybe |perhaps )?){_VALUE})+(?=[.?!\s]*\Z)"
)


def parse_gold(answer: str) -> Parsed:
    """Empty if it holds no answer."""
    answer = after_reasoning(answer).rsplit("####", 1)[-1].strip()  # GSM8K's worked solutions end with "#### 18"
    answer = re.sub(r"\\\$|[€£¥]", "", answer)
    is_marked_up = answer.count("$") > 1 or "\\boxed" in answer or "\\(" in answer or "\\[" in answer
    return _parse(answer if is_marked_up else f"${answer.replace('$', '')}$") or _parse(answer)


def is_right(completion: str, golds: list[Parsed]) -> bool:
    """A list of guesses is right only if each is, or if together they are a gold answer with several values."""
    answer = after_reasoning(completion)
    guesses = _guesses(answer)
    if len(guesses) < 2:
        readings = [[_parse(f"\\boxed{{{guesses[0]}}}" if guesses else answer)]]
    else:
        readings = [[_parse(f"\\boxed{{{each}}}") for each in some] for some in (guesses, [", ".join(guesses)])]
    return any(all(any(verify(gold, each) for gold in golds) for each in reading) for reading in readings)


def _parse(text: str) -> Parsed:
    text = SUPERSCRIPT.sub(lambda raised: f"^{{{raised[0].translate(_RAISED)}}}", text)
    is_latex = "$" in text or "\\" in text
    return parse(_E_NOTATION.sub(r"\1 \\times 10^{\2}" if is_latex else r"$\1 \\times 10^{\2}$", text))


def _guesses(answer: str) -> list[str]:
    """What the last boxes hold, or else the numbers of a closing "12 or 15"."""
    guesses: list[str] = []
    end = 0
    while box := _BOX.search(answer, end):
        if _FRESH_START.search(answer, end, box.start()):
            guesses = []
        depth, end = 1, box.end()
        while depth and end < len(answer):
            depth, end = depth + {"{": 1, "}": -1}.get(answer[end], 0), end + 1
        if not depth and (content := answer[box.end() : end - 1].strip()):
            guesses.append(content)
    if not guesses and (listed := _CLOSING_LIST.search(answer[-300:])):
        guesses = [value.replace("$", "") for value in re.findall(_VALUE, listed[0])]
    return list(dict.fromkeys(guesses))
