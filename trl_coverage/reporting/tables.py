"""A report's tables, as plain text, for the terminal, the page and W&B alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .results import Run

_LABELS = {"f_8": "F₈", "f_1_8": "F₁/₈", "_minus_": " - ", "pass_at_": "pass@", "_": " "}
_MAIN = ("precision", "recall", "cut_off")
FIXED_FIGURES = ("human_", "ideal_")  # no temperature moves these
DRIFT_KEYS = ("chosen", "rejected", "chosen_p10", "chosen_below_zero", "chosen_per_token", "calibration_error")


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    marked: set[int] = field(default_factory=set)


def percent(estimate: Mapping[str, float] | None, sign: str = "", absent: str = "-") -> str:
    return absent if estimate is None else interval(estimate, f"{sign}.1f", scale=100)


def interval(estimate: Mapping[str, float] | None, spec: str, scale: float = 1) -> str:
    if estimate is None:
        return "-"
    value, low, high = (format(scale * estimate[key], spec) for key in ("value", "low", "high"))
    return f"{value} [{low}, {high}]"


def label(name: str) -> str:
    for part, shown in _LABELS.items():
        name = name.replace(part, shown)
    return name


def temperature_text(temperature: float | None) -> str:
    return "unknown" if temperature is None else f"{temperature:g}"


def knows_temperature(sweep: Mapping[str, Any]) -> bool:
    """Samples made elsewhere may come without one. They are then the only point."""
    return sweep["points"][0]["temperature"] is not None


def recommended_point(sweep: Mapping[str, Any]) -> dict[str, Any] | None:
    chosen = sweep["recommended_temperature"]
    return next((point for point in sweep["points"] if chosen is not None and point["temperature"] == chosen), None)


def headline_point(sweep: Mapping[str, Any]) -> dict[str, Any] | None:
    """The point that stands for a sweep, if one does."""
    return recommended_point(sweep) if knows_temperature(sweep) else sweep["points"][0]


def method(sweep: Mapping[str, Any]) -> str:
    """How a sweep's figures were made, in a few sentences."""
    scoring, prompts, blocks = sweep["scoring"], sweep["num_prompts"], sweep["num_blocks"]
    if sweep["unit"] == "block":
        source = "one prompt" if prompts["test"] == 1 else f"each of {prompts['test']} prompts"
        split = f"{blocks} blocks of {sweep['budget']} samples from {source}, with 95% intervals over blocks"
        other = f"{blocks} other blocks"
    else:
        split = f"{prompts['test']} prompts with {sweep['budget']} samples each, with 95% intervals over prompts"
        other = f"{prompts['selection']} other prompts"
    return (
        f"Precision is {scoring['precision']}; recall is {scoring['recall']}. Figures are percentages on {split}."
        + f" The temperature was chosen on {other}." * (recommended_point(sweep) is not None)
    )


def recommendations(sweeps: list[Run]) -> Table:
    rows = []
    for run in sweeps:
        sweep: Any = run.sweep
        point = headline_point(sweep)
        figures = point["figures"] if point else {}
        chosen = temperature_text(point["temperature"]) if point else "none"
        floor = f"{100 * sweep['min_precision']:g}" if sweep["min_precision"] else "none"
        rows.append([run.name, floor, chosen, percent(figures.get("precision")), percent(figures.get("recall"))])
    caption = "At or above the floor, precision is given up only for a clear gain in recall."
    return Table("Recommended temperature", ["run", "floor", "T", "precision", "recall"], rows, caption)


def matched(rows: list[dict[str, Any]]) -> Table:
    baseline = rows[0]["run"]
    return Table(
        "Recall at matched precision",
        ["run", "precision", "recall", f"difference from {baseline}"],
        [
            [
                row["run"],
                f"{100 * row['precision']:.1f}",
                percent(row["recall"], absent="not reached"),
                percent(row["difference"], sign="+"),
            ]
            for row in rows
        ],
        "Each frontier is interpolated between temperatures. Differences are paired, in points, with 95% intervals. "
        "They cover sampling, but not the variation between training seeds.",
    )


def by_temperature(name: str, sweep: Mapping[str, Any]) -> Iterator[Table]:
    """The main figures first, then the others, four to a table."""
    names = list(dict.fromkeys(figure for point in sweep["points"] for figure in point["figures"]))
    fixed = [figure for figure in names if figure.startswith(FIXED_FIGURES)]
    others = [figure for figure in names if figure not in (*_MAIN, *fixed)]
    groups = [
        [figure for figure in _MAIN if figure in names],
        *(others[at : at + 4] for at in range(0, len(others), 4)),
    ]
    marked = {at for at, point in enumerate(sweep["points"]) if point is recommended_point(sweep)}
    for group in groups:
        rows = [
            [temperature_text(p["temperature"]), *(percent(p["figures"].get(each)) for each in group)]
            for p in sweep["points"]
        ]
        title, caption = (f"{name}, by temperature", method(sweep)) if group is groups[0] else ("", "")
        yield Table(title, ["T", *map(label, group)], rows, caption, marked)
    if fixed:
        yield Table("", list(map(label, fixed)), [[percent(sweep["points"][0]["figures"].get(each)) for each in fixed]])


def final_drift(runs: list[Run]) -> Table:
    rows = []
    for run in runs:
        step = max(run.series("drift/chosen"))
        rows.append([run.name, str(step), *(f"{run.series(f'drift/{key}')[step]:.3g}" for key in DRIFT_KEYS)])
    caption = "Implicit rewards, beta times the log-ratio, on each run's fixed probe of pairs."
    return Table("Reward drift at the last probe", ["run", "step", *map(label, DRIFT_KEYS)], rows, caption)


def final_coverage(runs: list[Run]) -> Table:
    rows = []
    for run in runs:
        step = max(run.series("eval_recall"))
        rows.append([run.name, str(step), *(f"{100 * run.series(f'eval_{key}')[step]:.1f}" for key in _MAIN[:2])])
    caption = "Percentages at one temperature, as logged in training. Sweep the models to compare them."
    return Table("Coverage at the last evaluation", ["run", "step", "precision", "recall"], rows, caption)
