"""Scoring against reference texts."""

import random

import numpy as np
import pytest
from prdc import compute_prdc
from sklearn.decomposition import PCA
from transformers import (
    AutoTokenizer,
)

from tests.support.data import shared_file
from tests.support.samples import as_samples
from tests.support.scoring import made_up_texts, score, scorer_for
from trl_coverage.data.files import read_rows
from trl_coverage.data.prompts import gather_prompts
from trl_coverage.scoring.table import score_prompts


def test_references_that_embed_alike_are_one(minilm):
    row = {"prompt": "q", "references": ["A café.", "a cafe.", "The moon."]}
    assert score(row, ["a cafe.", "The moon."], embedder=minilm)[0].figures["recall"] == 1


def e2e_texts():
    prompts = gather_prompts(read_rows(shared_file("e2e_test.jsonl")))
    rich = [prompt for prompt in prompts if len(prompt.references()) >= 12][:20]
    return {prompt.content: (prompt.references()[:6], prompt.references()[6:12]) for prompt in rich}


@pytest.mark.parametrize("source", [made_up_texts, e2e_texts])
def test_the_headline_recall_cannot_be_gamed(minilm, source):
    texts, rng = source(), random.Random(0)
    rows = [{"prompt": prompt, "references": references} for prompt, (references, _) in texts.items()]
    scorer, prompts = scorer_for(rows, embedder=minilm)
    words = AutoTokenizer.from_pretrained(minilm).convert_ids_to_tokens(list(range(2000, 20000)))

    def recall(answers):
        return np.mean([scorer.score(p, as_samples(answers(p.content))).figures["recall"] for p in prompts])

    def salad(count):
        return [" ".join(rng.sample(words, 12)) for _ in range(count)]

    def central(prompt):
        vectors = scorer.embed(texts[prompt][1])
        return texts[prompt][1][(vectors @ vectors.T).sum(axis=0).argmax()]

    good = recall(lambda prompt: texts[prompt][1])
    assert good > 0.4
    assert recall(lambda _: salad(6)) == 0
    assert recall(lambda prompt: texts[prompt][1] + salad(6)) == pytest.approx(good)
    assert (
        recall(lambda prompt: [texts[other][1][0] for other in rng.sample(sorted(texts.keys() - {prompt}), 6)])
        < good / 3
    )
    assert recall(lambda prompt: [central(prompt)] * 6) < good / 2


def test_pooled_figures_equal_prdc_and_the_human_baseline_is_like_for_like(minilm):
    texts = made_up_texts()
    rows = [{"prompt": prompt, "completion": text} for prompt, (references, _) in texts.items() for text in references]
    scorer, prompts = scorer_for(rows, embedder=minilm)
    answers = {prompt: [*others[:4], "No idea.", f"Ask about {prompt}!"] for prompt, (_, others) in texts.items()}
    table = score_prompts(scorer, prompts, lambda prompt: as_samples(answers[prompt.content]))

    both = scorer.embed([*(row["completion"] for row in rows), *(text for each in answers.values() for text in each)])
    expected = compute_prdc(*np.split(PCA(0.9, svd_solver="full").fit_transform(both.astype(float)), 2), nearest_k=4)
    assert {name: np.mean([s.figures[f"pooled_{name}"] for s in table.values()]) for name in expected} == pytest.approx(
        expected
    )

    people = scorer._texts[prompts[0].id][:3]
    same = scorer.score(prompts[0], as_samples(people)).figures
    assert same["like_for_like_recall"] == same["human_recall"] < 1


def test_reasoning_is_left_out_of_samples_and_references(minilm):
    texts, thought = made_up_texts(), "<think>Let me think about what is wanted here.</think>"

    def figures(before):
        rows = [{"prompt": p, "references": [before + text for text in own]} for p, (own, _) in texts.items()]
        scorer, prompts = scorer_for(rows, embedder=minilm)
        table = score_prompts(scorer, prompts, lambda p: as_samples(before + text for text in texts[p.content][1]))
        return [[each.figures[name] for name in ("precision", "recall", "pooled_density")] for each in table.values()]

    assert figures(thought) == figures("")
