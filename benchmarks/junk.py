"""What people's answers and kinds of junk score against reference texts.

python benchmarks/junk.py DATA_FOLDER [--num_prompts 40]
"""

import argparse
import random
import string
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from trl_coverage.data.files import read_rows
from trl_coverage.data.prompts import at_most, gather_prompts, held_out_prompts
from trl_coverage.sampling.types import Sample
from trl_coverage.scoring.choose import choose_scorer
from trl_coverage.scoring.embedding import DEFAULT_EMBEDDING_MODEL
from trl_coverage.scoring.table import score_prompts

Texts = dict[str, list[str]]  # by prompt


@dataclass(frozen=True)
class Case:
    name: str
    file: str
    references: int
    samples: int


CASES = [
    Case("ProtoQA, 80 references", "protoqa_test.jsonl", 80, 8),
    Case("E2E, 6", "e2e_test.jsonl", 6, 2),
    Case("E2E, 1", "e2e_test.jsonl", 1, 2),
    Case("ComVE, 2", "comve_test.jsonl", 2, 1),
    Case("ComVE, 1", "comve_test.jsonl", 1, 2),
]


def split(data: Path, case: Case, count: int) -> tuple[Texts, Texts]:
    """Each prompt's references, and other people's answers to it."""
    wanted, rng = case.references + case.samples, random.Random(0)
    rich = [prompt for prompt in gather_prompts(read_rows(data / case.file)) if len(prompt.references()) >= wanted]
    texts = {str(prompt): rng.sample(prompt.references(), wanted) for prompt in at_most(rich, count)}
    return {p: t[: case.references] for p, t in texts.items()}, {p: t[case.references :] for p, t in texts.items()}


def kinds_of_samples(good: Texts, tokens: list[str]) -> dict[str, Texts]:
    rng = random.Random(1)

    def salad(count: int) -> str:
        return " ".join(rng.choices(tokens, k=count))

    makers = {
        "People's answers": lambda _, text: text,
        "Empty or punctuation": lambda *_: rng.choice(["", " ", "...", "?!", "-"]),
        "Random tokens": lambda _, text: salad(len(text.split())),
        "Random letters": lambda _, text: "".join(rng.choices(string.ascii_lowercase + "    ", k=len(text))),
        "An answer, 5 times over": lambda _, text: text * 5,
        "An answer, then 30 random tokens": lambda _, text: f"{text} {salad(30)}",
        "Answers to other prompts": lambda prompt, _: rng.choice(good[rng.choice(sorted(good.keys() - {prompt}))]),
    }
    return {kind: {p: [make(p, t) for t in texts] for p, texts in good.items()} for kind, make in makers.items()}


def measure(references: Texts, good: Texts, model: str) -> dict[str, tuple[float, float]]:
    """Precision and recall for each kind of sample."""
    prompts = held_out_prompts([{"prompt": prompt, "references": texts} for prompt, texts in references.items()])
    scorer = choose_scorer(prompts, "texts", None, 1, model)
    prompts, figures = scorer.usable(prompts), {}
    tokens = sorted(filter(str.isalpha, AutoTokenizer.from_pretrained(model).get_vocab()))
    for kind, samples in kinds_of_samples(good, tokens).items():
        table = score_prompts(
            scorer,
            prompts,
            lambda p, own=samples: [Sample(temperature=1, sample_index=0, text=text) for text in own[str(p)]],
        )
        figures[kind] = tuple(
            np.mean([[each.figures["precision"], each.figures["recall"]] for each in table.values()], axis=0)
        )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--num_prompts", type=int, default=40, help="10 or more")
    parser.add_argument("--embedding_model", default=DEFAULT_EMBEDDING_MODEL)
    options = parser.parse_args()
    columns = [measure(*split(options.data, case, options.num_prompts), options.embedding_model) for case in CASES]
    print(f"| Precision / recall | {' | '.join(case.name for case in CASES)} |\n|{'---|' * (len(CASES) + 1)}")
    for kind in columns[0]:
        print(f"| {kind} | {' | '.join('{:.0%} / {:.0%}'.format(*each[kind]) for each in columns)} |".replace("%", ""))


if __name__ == "__main__":
    main()
