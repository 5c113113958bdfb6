"""What the recommended temperature gives up, and how often abstention breaks its promise, on simulated models.

These are the tables of docs/explanation/intervals.md and docs/explanation/calibration.md:
python benchmarks/advice.py --trials 300
"""

import argparse

import numpy as np
from scipy.special import expit, logit

from trl_coverage.studies.calibration.abstention import abstention_steps, threshold_for
from trl_coverage.studies.calibration.figures import Tally, brier, risk_coverage
from trl_coverage.studies.sweep.analyses.frontier.choice import most_recall
from trl_coverage.studies.sweep.analyses.frontier.recommendation import Measured, recommend

GRID, SAMPLES = [0.3, 0.5, 0.7, 0.85, 1, 1.2, 1.5], 16
# Chances of success at each temperature: of the easy prompts, which are 60%, and of the hard ones.
EASY = [0.95, 0.92, 0.85, 0.75, 0.6, 0.45, 0.3]
HARD = {
    "Nothing": [0.004] * 7,
    "A little": [0.002, 0.005, 0.009, 0.013, 0.016, 0.016, 0.01],
    "Much": [0.002, 0.01, 0.03, 0.06, 0.1, 0.1, 0.05],
}
RATE, CANDIDATES, NEW_QUESTIONS = 0.2, 22, 20_000
# From a question's ease, which is standard normal, to its chance of a wrong answer; and the size of a group.
ANSWERERS = {
    "25% errors at any confidence": (lambda ease: 0.25 + 0 * ease, 1),
    "36% errors, fewer when confident": (lambda ease: expit(-0.9 - 1.8 * ease), 1),
    "37% errors, in groups of 10": (lambda ease: expit(-0.9 - 1.8 * ease), 10),
    "5% errors": (lambda ease: expit(-3.4 - ease), 1),
    "7% errors, in groups of 10": (lambda ease: expit(-3.4 - ease), 10),
}


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def split(rng, chances, prompts):
    solved = rng.binomial(SAMPLES, chances[rng.choice(2, prompts, p=[0.6, 0.4])])
    return Measured(solved / SAMPLES, 1.0 * (solved > 0), prompts * SAMPLES)


def recommendations(rng, trials):
    row("Heat gains", "Selection prompts", "Ours", "Most recall")
    row(*["---"] * 4)
    for name, hard in HARD.items():
        chances = np.array([EASY, hard])
        truth = 100 * np.array([[0.6, 0.4] @ each for each in (chances, 1 - (1 - chances) ** SAMPLES)])
        best = most_recall(truth[0], truth[1].round(1), np.arange(len(GRID)))
        for prompts in (10, 50, 250):
            splits = [split(rng, chances, prompts) for _ in range(trials)]
            ours = [recommend(GRID, each, each, 0).place for each in splits]
            plain = [most_recall(s.precision.mean(axis=0), s.recall.mean(axis=0), np.arange(len(GRID))) for s in splits]
            reached = (truth[:, [at for at in each if at is not None]].mean(axis=1) for each in (ours, plain))
            row(
                f"{name}: best {truth[0, best]:.1f} / {truth[1, best]:.1f}",
                prompts,
                *("{:.1f} / {:.1f}".format(*each) for each in reached),
            )


def questions(rng, count, chance_wrong, group_size):
    """Each candidate's confidence [CANDIDATES, count], the chance that the answer is wrong, and the groups."""
    ease, groups = rng.normal(size=count), np.arange(count) // group_size
    shared = (group_size > 1) * rng.normal(size=count)[groups]  # what a group's questions share, unseen by the model
    return expit(ease + rng.normal(0, 0.5, (CANDIDATES, count))), expit(logit(chance_wrong(ease)) + shared), groups


def thresholds(rng, count, answerer):
    """Ours for the candidate with the best Brier score, ours for a set one, and the lowest that met the rate."""
    scores, chance_wrong, groups = questions(rng, count, *answerer)
    correct = rng.random(count) >= chance_wrong
    confidence = min(scores, key=lambda each: brier(Tally.of(each, correct)))
    ways = [(confidence, CANDIDATES), (scores[0], 1)]
    steps = [threshold_for(abstention_steps(each, correct, groups, among), RATE) for each, among in ways]
    levels, _, seen = risk_coverage(Tally.of(confidence, correct))
    return *(step.threshold if step else np.inf for step in steps), min(levels[seen <= RATE], default=np.inf)


def abstentions(rng, trials):
    row("Model", "Validation questions", "Ours", "With `measure` and `fit_loss` set", "No bound")
    row(*["---"] * 5)
    for name, answerer in ANSWERERS.items():
        (confidence, *_), chance_wrong, _ = questions(rng, NEW_QUESTIONS, *answerer)
        for count in (100, 300, 1000):
            cells = []
            for found in np.transpose([thresholds(rng, count, answerer) for _ in range(trials)]):
                answered = confidence >= found[:, None]
                missed = answered @ chance_wrong > RATE * answered.sum(axis=1)
                cells.append(f"{100 * missed.mean():.1f} / {100 * answered.mean():.0f}")
            row(name, count, *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    count = parser.parse_args().trials
    recommendations(np.random.default_rng(0), count)
    print()
    abstentions(np.random.default_rng(0), count)
