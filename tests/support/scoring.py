"""Scorers for a few rows, and texts to score."""

from tests.support.samples import as_samples
from trl_coverage.data.prompts import held_out_prompts
from trl_coverage.scoring.choose import choose_scorer


def scorer_for(rows, kind=None, verifier=None, threshold=1.0, embedder="unused"):
    prompts = held_out_prompts(rows)
    scorer = choose_scorer(prompts, kind, verifier, threshold, embedder)
    return scorer, scorer.usable(prompts)


def score(row, texts, **options):
    scorer, (prompt,) = scorer_for(row if isinstance(row, list) else [row], **options)
    return scorer.score(prompt, as_samples(texts)), scorer


TOPICS = ["the volcano", "my violin", "a tax return", "the submarine", "this cheese", "our football team", "the comet"]


REMARKS = [
    "I have always been afraid of {}.",
    "Yesterday {} was in the newspaper.",
    "Nobody knows how old {} really is.",
    "My children drew a picture of {}.",
    "It costs a fortune to look after {}.",
    "Scientists are going to study {}.",
]


def made_up_texts():
    """For each prompt: references, and other good answers. Model-written."""
    return {
        topic: ([each.format(topic) for each in REMARKS], [f"Well, {each.format(topic)}" for each in REMARKS])
        for topic in TOPICS
    }
