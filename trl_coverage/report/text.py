"""Figures as people read them."""

from trl_coverage.core.intervals import Estimate

WORTH_A_NOTE = 0.1  # the share of samples that are cut off, or empty
_LABELS = {"f_8": "F₈", "f_1_8": "F₁/₈", "_minus_": " - ", "pass_at_": "pass@", "_": " "}


def percent(estimate: Estimate | None, sign: str = "", absent: str = "-") -> str:
    return absent if estimate is None else interval(estimate, f"{sign}.1f", scale=100)


def figure(name: str, estimate: Estimate | None, sign: str = "") -> str:
    """`distinct` is a count, and every other figure a share."""
    return interval(estimate, f"{sign}.1f") if name == "distinct" else percent(estimate, sign)


def interval(estimate: Estimate | None, spec: str, scale: float = 1) -> str:
    if estimate is None:
        return "-"
    return f"{scale * estimate.value:{spec}} [{scale * estimate.low:{spec}}, {scale * estimate.high:{spec}}]"


def label(name: str) -> str:
    for part, shown in _LABELS.items():
        name = name.replace(part, shown)
    return name


def shortened(text: str, most: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"
