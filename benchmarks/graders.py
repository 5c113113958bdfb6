"""How well each grader agrees with people, on the NQ301 verdicts of Kamalloo et al. 2023.

python benchmarks/graders.py DATA_FOLDER [--nli_models NAME ...]
"""

import argparse
from pathlib import Path

import numpy as np

from trl_coverage.core.intervals import bootstrap
from trl_coverage.data.files import read_rows
from trl_coverage.data.prompts import prompt_key
from trl_coverage.scoring.entailment import Entailment
from trl_coverage.scoring.graders import grade
from trl_coverage.studies.calibration.prompting import bare_question


def halves(path: Path) -> dict[str, list[dict]]:
    """By question, so that no question's answers are in both."""
    rows = [row for _, row in read_rows(path)]
    questions = sorted({row["prompt"] for row in rows}, key=prompt_key)
    return {name: [r for r in rows if r["prompt"] in questions[at::2]] for at, name in enumerate(["choice", "test"])}


def agreement(rows: list[dict], grader: str, entails: Entailment | None = None) -> np.ndarray:
    """[3, 3] agreement, false accepts and false rejects: each with its value, and an interval over questions."""
    ours = np.array(grade([(bare_question(r["prompt"]), r["candidate"], r["answers"]) for r in rows], grader, entails))
    human = np.array([row["human_correct"] for row in rows])
    events = np.array([[ours == human, ours & ~human, ~ours & human], [human | ~human, ~human, human]])
    _, question = np.unique([row["prompt"] for row in rows], return_inverse=True)
    counts = np.array([events[..., question == each].sum(axis=-1) for each in range(question.max() + 1)])
    return np.transpose(bootstrap(counts, lambda mean: mean[0] / mean[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--nli_models", nargs="*", default=[])
    options = parser.parse_args()
    graders = [("exact_match", None), ("overlap", None), *(("entailment", Entailment(n)) for n in options.nli_models)]
    print("| Half | Answers | Grader | Agreement | False accepts | False rejects |\n|---|---|---|---|---|---|")
    for half, rows in halves(options.data / "nq301_judgments.jsonl").items():
        for grader, entails in graders:
            cells = [
                f"{value:.1f} [{low:.1f}, {high:.1f}]" for value, low, high in 100 * agreement(rows, grader, entails)
            ]
            name = grader + (f", {entails.name}" if entails else "")
            print(f"| {half} | {len(rows)} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
