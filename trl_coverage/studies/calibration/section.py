"""Showing whether a model's confidence can be trusted."""

from collections.abc import Iterator
from dataclasses import astuple
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from trl_coverage.core.intervals import Estimate
from trl_coverage.report.plotting import COLOURS, WIDTH, Style, panels, picture, with_legend
from trl_coverage.report.text import percent
from trl_coverage.report.types import Excerpt, Section, Table

from .figures import BINS, bin_of
from .result import Abstention, CalibrationStudy, Ruled

_CAPTIONS = {
    "reliability": f"Accuracy against confidence, in {BINS} bins, with 95% binomial intervals. Bars are their shares.",
    "risk_coverage": "The error rate among the answers given, as the model answers more of the questions.",
}
PICTURES = tuple(_CAPTIONS)
_NAMES = {"accuracy": "accuracy", "ece": "ECE", "ace": "ACE", "brier": "Brier", "auroc": "AUROC"}
_ENTROPIES = {"entropy_auroc": "its answer", "greedy_entropy_auroc": "the greedy answer"}
SHOWN_ERRORS = 8


def calibration_section(study: CalibrationStudy) -> Section:
    pictures = [
        picture(name, caption, partial(draw, study))
        for (name, caption), draw in zip(_CAPTIONS.items(), (_reliability, _risk_coverage), strict=True)
    ]
    wrong = sorted((each for each in study.answers if not each.correct), key=lambda each: -each.confidence)
    errors = [
        Excerpt(f"confidence {each.confidence:.2f}; right: {each.aliases[0][:80]}", each.question, each.answer)
        for each in wrong[:SHOWN_ERRORS]
    ]
    tables = [*_methods(study), _fits(study), *_measures(study)]
    accuracy, ece = (_percent(study.methods[0].figures[name]) for name in ("accuracy", "ece"))
    headline = f"At τ = {study.tau:g}, accuracy is {accuracy}, and the confidence is off by {ece} points (ECE)."
    headline += "".join(f" {each}" for each in (_abstention(study.abstention) if study.abstention else ()))
    findings = [*_findings(study)]
    return Section("calibration", findings, tables, pictures, errors, "The most confident errors", headline=headline)


def _percent(estimate: Estimate | None, sign: str = "") -> str:
    return percent(estimate, sign, absent="undefined")


def _rule(row: Ruled) -> str:
    return row.measure + (f" ({row.alpha:g})" if row.alpha else "")


def _findings(study: CalibrationStudy) -> Iterator[str]:
    saved, *rivals = study.methods
    yield f"The fitted temperature is {study.tau:g}, by {study.loss}, and the measure is {_rule(saved)}."
    for word, holds in [("lower", lambda gap: gap.high < 0), ("higher", lambda gap: gap.low > 0)]:
        apart = [each for each in rivals if each.saved_minus_this and holds(each.saved_minus_this["brier"])]
        # Another measure can make the whole gap, which must not pass for the temperature's doing.
        if names := [each.name + f", with {_rule(each)}" * (_rule(each) != _rule(saved)) for each in apart]:
            yield f"Its Brier score is clearly {word} than that of: {'; '.join(names)}."


def _abstention(abstention: Abstention) -> Iterator[str]:
    rate, step, test = f"{abstention.max_error_rate:.1%}", abstention.validation, abstention.test
    if abstention.lowest_error_bound is None:
        yield "This study chose its threshold with no confidence bound. Calibrate again to see how it abstains now."
    elif step is None:
        yield (
            f"No threshold can promise an error rate of {rate} with 95% confidence, so it always abstains. The lowest "
            f"promise is {abstention.lowest_error_bound:.1%}. More validation questions, or a set `measure` and "
            "`fit_loss`, lower it."
        )
    if step and test:
        yield (
            f"For an error rate of at most {rate}, it abstains below {step.threshold:.3g}, where validation had "
            f"{step.error_rate:.1%}. On test, in percent, it then answers {_percent(test['coverage'])}, with errors "
            f"at {_percent(test['error_rate'])}."
        )
        if test["error_rate"] and test["error_rate"].low > abstention.max_error_rate:
            yield "That is clearly above the rate, so do not rely on it. For related questions, set `group_column`."


def _methods(study: CalibrationStudy) -> Iterator[Table]:
    methods, counts = study.methods, study.num_questions
    units = f"{study.num_test_groups} groups by `{study.group_column}`" if study.group_column else "questions"
    yield Table(
        "Calibration on the test split",
        ["method", "measure", *_NAMES.values()],
        [[each.name, _rule(each), *(_percent(each.figures[name]) for name in _NAMES)] for each in methods],
        f"All times 100, on {counts['test']} questions with {study.num_samples} samples each, clustered by "
        f"`{study.clustering}` and graded by `{study.grader}`; 95% intervals over {units}. {counts['fit']} other "
        f"questions fitted τ, and {counts['validation']} chose each method's measure. Lower is better for ECE, ACE and "
        f"Brier. The first row is saved. Greedy answers have an accuracy of {100 * study.greedy_accuracy:.1f}.",
        {0},
    )
    yield Table(
        "The saved method, less each other",
        ["method", *_NAMES.values()],
        [[each.name, *(_percent((each.saved_minus_this or {})[name], "+") for name in _NAMES)] for each in methods[1:]],
        "Differences, times 100. They are paired, unless under ten answers are right, or under ten wrong.",
    )


def _fits(study: CalibrationStudy) -> Table:
    rows = [
        [loss, f"{fit.tau:g}" + " (edge)" * fit.at_edge, *(f"{100 * n:.1f}" for n in (fit.accuracy, fit.brier))]
        for loss, fit in study.fits.items()
    ]
    caption = "NLL is used unless the other has a lower Brier score and loses at most 2 points of accuracy."
    marked = {list(study.fits).index(study.loss)}
    return Table("The fits, on validation", ["loss", "τ", "accuracy", "Brier"], rows, caption, marked)


def _measures(study: CalibrationStudy) -> Iterator[Table]:
    fitted = [each for each in study.measures if each.tau == study.tau]
    yield Table(
        "Every measure at the fitted temperature",
        ["measure", *_NAMES.values()],
        [[_rule(each), *(_percent(each.figures[name]) for name in _NAMES)] for each in fitted],
        "In brackets after a measure is its alpha.",
    )
    measure = study.methods[0].measure
    rows = [each for each in study.measures if each.measure in ("e_sc", measure) or each.tau == study.tau]
    yield Table(
        "Semantic entropy as a sign of error",
        ["τ", "measure", *(f"AUROC for {name}" for name in _ENTROPIES.values())],
        [[f"{each.tau:g}", _rule(each), *(_percent(each.figures[n]) for n in _ENTROPIES)] for each in rows],
    )


def _reliability(study: CalibrationStudy) -> Figure:
    figure, every = panels(len(study.methods), across=3, height=2.5)
    for axes, method, colour in zip(every, study.methods, COLOURS[1:], strict=False):
        bins = method.reliability
        stated, counts = np.transpose([(each.confidence, each.count) for each in bins])
        value, low, high = np.transpose([astuple(each.accuracy) for each in bins])
        axes.bar((bin_of(stated) + 0.5) / BINS, counts / counts.sum(), width=0.06, color="#DDDDDD")
        axes.plot([0, 1], [0, 1], color=COLOURS[0], linestyle="--", linewidth=1)
        axes.vlines(stated, low, high, color=colour, alpha=0.35)
        axes.plot(stated, value, "o", color=colour, clip_on=False)
        axes.set(xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], xlabel="Confidence", aspect="equal")
        axes.set_title(f"{method.name}\nECE {_percent(method.figures['ece']).split()[0]}", fontsize=10)
    figure.supylabel("Accuracy", fontsize="medium")
    return figure


def _risk_coverage(study: CalibrationStudy) -> Figure:
    figure = Figure(figsize=(WIDTH, 3.6))
    axes, lines = figure.subplots(), list[tuple[str, Style]]()
    for method, colour in zip(study.methods, COLOURS[1:], strict=False):
        coverage, risk = 100 * np.array([method.risk_coverage.coverage, method.risk_coverage.error_rate])
        style: Style = {"color": colour, "linestyle": ":" if "isotonic" in method.name else "-", "markersize": 3}
        axes.plot(coverage, risk, marker="o" if len(risk) < 30 else "", **style)
        lines.append((method.name, style))
    axes.set(xlabel="Questions answered (%)", ylabel="Wrong among the answered (%)", xlim=(0, 101), ylim=(0, None))
    return with_legend(figure, lines)
