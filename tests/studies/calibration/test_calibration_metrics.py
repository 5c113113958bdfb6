"""The maths of calibration, against worked values and independent computations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from sklearn.metrics import brier_score_loss, roc_auc_score
from torch.nn.functional import cross_entropy

from trl_coverage.metrics import calibration_figures, semantic_confidence, semantic_entropy
from trl_coverage.studies.calibration.evaluation import Evaluation
from trl_coverage.studies.calibration.figures import FIGURES, Tally
from trl_coverage.studies.calibration.judging import Answers, Judged
from trl_coverage.studies.calibration.rules import RULES, Rule
from trl_coverage.studies.calibration.selection import best_loss, best_rule
from trl_coverage.studies.calibration.semantic import MEASURES, ranked_answers
from trl_coverage.studies.calibration.temperature import fit_temperature, token_slopes

SCORES, CLUSTERS = np.log([0.8, 0.6, 0.6, 0.5, 0.4, 0.9]), [0, 0, 0, 1, 1, 2]
WORKED = {
    "e_sc": [0.500000, 0.333333, 0.166667],
    "l_sc": [0.526316, 0.236842, 0.236842],
    "ml_sc": [0.330579, 0.223140, 0.446281],
    "b_sc": [0.399261, 0.184843, 0.415896],
    "t_sc": [0.434895, 0.093213, 0.471892],
    "ic_sc": [0.332273, 0.223495, 0.444233],
    "g_sc": [0.466242, 0.259023, 0.274735],
}
graded = st.lists(st.tuples(st.integers(0, 20).map(lambda n: n / 20), st.booleans()), min_size=1, max_size=60)


@pytest.mark.parametrize("measure", MEASURES)
def test_worked_confidences(measure):
    assert semantic_confidence(SCORES, CLUSTERS, measure, 0.5) == pytest.approx(WORKED[measure], abs=1e-6)
    renamed = semantic_confidence(SCORES[::-1], [-1, 7, 7, 3, 3, 3], measure, 0.5)
    assert renamed == pytest.approx(np.array(WORKED[measure])[[2, 0, 1]], abs=1e-6)


@pytest.mark.parametrize("measure", MEASURES)
def test_scores_that_would_underflow(measure):
    assert semantic_confidence([-900.0] * 40, [0, 1] * 20, measure, 0.5) == pytest.approx([0.5, 0.5])


def test_the_answer_is_the_top_clusters_likeliest_member():
    assert [at for at, _ in ranked_answers(SCORES, CLUSTERS, "e_sc", 1)] == [0, 3, 5]
    assert [at for at, _ in ranked_answers(SCORES, CLUSTERS, "ml_sc", 1)] == [5, 0, 3]
    assert ranked_answers([-2, -1], [0, 1], "e_sc", 1) == [(1, 0.5), (0, 0.5)]
    assert semantic_entropy([0.5, 0.25, 0.25, 0]) == pytest.approx(1.5 * np.log(2))


@pytest.mark.parametrize("bad", [([], []), ([-1], [0, 1]), ([np.nan], [0]), ([-1], [0], "sc"), ([-1], [0], "t_sc", 0)])
def test_bad_answers_are_refused(bad):
    with pytest.raises(ValueError):
        semantic_confidence(*bad)


def planted(tau, tokens, vocabulary):
    torch.manual_seed(0)
    logits = 3 * torch.randn(tokens, vocabulary)
    return logits, torch.multinomial((logits / tau).softmax(dim=1), 1)[:, 0]


def fits(logits, gold):
    return list(map(fit_temperature, sum(token_slopes(z, int(y)) for z, y in zip(logits, gold, strict=True))))


@pytest.mark.parametrize("tau", [0.4, 1.0, 2.5])
def test_nll_recovers_a_planted_temperature_and_is_at_the_true_optimum(tau):
    logits, gold = planted(tau, 2000, 30)
    fit = fits(logits, gold)[0]
    direct = minimize_scalar(
        lambda t: cross_entropy(logits.double() / t, gold).item(), bounds=(0.1, 10), options={"xatol": 1e-8}
    )
    assert fit.tau == pytest.approx(tau, rel=0.06) and fit.tau == pytest.approx(direct.x, rel=1e-5) and not fit.at_edge


def test_selective_smoothing_matches_a_dense_grid():
    logits, gold = planted(1.0, 200, 30)
    grid, first = torch.linspace(1, 6, 2001, dtype=torch.float64), logits.argmax(dim=1) == gold
    log_p = (logits / grid[:, None, None]).log_softmax(dim=2)
    losses = -torch.where(first, 0.5 * log_p[:, range(200), gold], 0.5 * log_p.mean(dim=2)).sum(dim=1)
    assert 0 < losses.argmin() < 2000
    assert fits(logits, gold)[1].tau == pytest.approx(grid[losses.argmin()].item(), abs=0.0025)


def test_a_large_vocabulary_with_masked_tokens():
    """One token against 150,000 equal ones is the sharpest curve there is, and has a closed form."""
    logits = torch.cat([torch.tensor([20.0]), torch.zeros(150_000), torch.tensor([-torch.inf, torch.finfo().min])])
    nll, smoothing = fits(logits.expand(4, -1), [0, 0, 0, 5])
    assert nll.tau == pytest.approx(20 / np.log(3 * 150_000), rel=1e-4) and not smoothing.at_edge


def test_an_optimum_at_the_edge_is_flagged():
    logits, _ = planted(1.0, 20, 30)
    assert [(fit.tau, fit.at_edge) for fit in fits(logits, logits.argmax(dim=1))] == [(0.1, True)] * 2
    assert [(fit.tau, fit.at_edge) for fit in fits(logits, logits.argmin(dim=1))] == [(10, True)] * 2


@given(graded)
def test_figures_equal_plain_computations(rows):
    confidence, correct = map(np.array, zip(*rows, strict=True))
    figures = calibration_figures(confidence, correct)
    bins = np.maximum(-(-np.round(confidence * 20).astype(int) * 15 // 20), 1)
    assert figures["ece"] == pytest.approx(
        sum(abs((confidence - correct)[bins == b].sum()) for b in range(16)) / len(rows)
    )
    assert figures["accuracy"] == pytest.approx(correct.mean())
    assert figures["brier"] == pytest.approx(brier_score_loss(correct, confidence, labels=[False, True]))
    assert figures["auroc"] == (pytest.approx(roc_auc_score(correct, confidence)) if len(set(correct)) > 1 else None)
    # Each answer counted 15 times divides evenly, and tied answers share their mean verdict.
    gaps = np.repeat([each - correct[confidence == each].mean() for each in np.sort(confidence)], 15)
    assert figures["ace"] == pytest.approx(abs(gaps.reshape(15, -1).mean(axis=1)).mean())


def test_weights_equal_repeating_the_rows():
    rng = np.random.default_rng(0)
    confidence, correct, weights = rng.random(50).round(1), rng.random(50) < 0.5, rng.integers(3, size=(2, 50))
    for name, figure in FIGURES.items():
        repeated = [calibration_figures(confidence.repeat(w), correct.repeat(w))[name] for w in weights]
        assert figure(Tally.of(confidence, correct, weights.astype(float))) == pytest.approx(repeated)


def test_intervals_cover_the_truth_when_questions_come_in_groups(monkeypatch):
    monkeypatch.setattr("trl_coverage.core.intervals.RESAMPLES", 200)
    rng, groups, covered = np.random.default_rng(0), np.arange(12).repeat(20), {"grouped": [], "ignored": []}
    for _ in range(100):
        confidence = rng.choice([0.6, 0.9], size=240)
        correct = rng.random(240) < confidence - rng.uniform(0, 0.6, size=12)[groups]
        for name, units in [("grouped", groups), ("ignored", np.arange(240))]:
            evaluation = Evaluation(units)
            draws = evaluation.draws(confidence, correct, {key: FIGURES[key] for key in ("accuracy", "ece")})
            found = evaluation.figures(draws, correct)
            covered[name].append(
                [found[n]["low"] <= x <= found[n]["high"] for n, x in [("accuracy", 0.45), ("ece", 0.3)]]
            )
    assert np.mean(covered["grouped"], axis=0).min() >= 0.9 > np.mean(covered["ignored"], axis=0).max()


def answers(confidence, right):
    return Answers([], np.full(100, confidence), np.zeros(100), np.arange(100) < right)


def test_a_few_more_right_answers_do_not_select_an_overconfident_measure():
    by_rule = dict.fromkeys(RULES, answers(0.9, 39)) | {Rule("g_sc", 0.75): answers(0.35, 35)}
    validation = Judged({(1.0, rule): each for rule, each in by_rule.items()}, np.zeros(100), {}, {})
    assert best_rule(validation, 1.0, None) == Rule("g_sc", 0.75)
    assert best_rule(validation, 1.0, "t_sc") == Rule("t_sc", 0.5)


def test_smoothing_must_win_on_brier_without_giving_up_accuracy():
    for other, chosen in [(answers(0.6, 60), "other"), (answers(0.9, 60), "nll"), (answers(0.1, 0), "nll")]:
        assert best_loss({"nll": answers(0.9, 60), "other": other}) == chosen
