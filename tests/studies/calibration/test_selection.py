"""The choices that validation makes."""

import numpy as np

from trl_coverage.studies.calibration.judging import Answers, Judged
from trl_coverage.studies.calibration.rules import RULES, Rule
from trl_coverage.studies.calibration.selection import best_loss, best_rule, validate
from trl_coverage.studies.calibration.temperature import Fit


def answers(confidence, right):
    return Answers([], np.full(100, confidence), np.zeros(100), np.arange(100) < right)


def test_a_few_more_right_answers_do_not_select_an_overconfident_measure():
    by_rule = dict.fromkeys(RULES, answers(0.9, 39)) | {Rule("g_sc", 0.75): answers(0.35, 35)}
    validation = Judged({(1.0, rule): each for rule, each in by_rule.items()}, np.zeros(100), {}, {})
    assert best_rule(validation, 1.0, None) == Rule("g_sc", 0.75)
    assert best_rule(validation, 1.0, "t_sc") == Rule("t_sc", 0.5)


def test_smoothing_must_win_on_brier_without_giving_up_accuracy():
    def fit(given):
        return validate(Fit(1.0, False), Judged({(1.0, Rule("e_sc")): given}, np.zeros(100), {}, {}), "e_sc")

    cases = [((0.6, 60), "other"), ((0.6, 58), "other"), ((0.6, 57), "nll"), ((0.9, 60), "nll"), ((0.1, 0), "nll")]
    for other, chosen in cases:
        assert best_loss({"nll": fit(answers(0.9, 60)), "other": fit(answers(*other))}) == chosen
