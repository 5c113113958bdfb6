"""People's answers must be sound, junk must earn nothing, and classes of meaning must follow people's."""

import random
from collections import Counter, defaultdict
from functools import cache

import numpy as np

from benchmarks.frontier.size import sized
from benchmarks.frontier.training import device, read_rows
from trl_coverage.data.prompts import Prompt
from trl_coverage.sampling.types import Sample
from trl_coverage.scoring.embedding import DEFAULT_EMBEDDING_MODEL, Embedder
from trl_coverage.scoring.entailment import Entailment
from trl_coverage.scoring.normalise import normalise
from trl_coverage.scoring.prompts_alone import PromptsAlone
from trl_coverage.scoring.table import score_prompts
from trl_coverage.scoring.variety.keys import DEFAULT_MEANING_MODEL, VarietyKeys
from trl_coverage.scoring.variety.meanings import Answers, group_by_meaning
from trl_coverage.scoring.variety.meter import load_meter

from .settings import held_out_rows

ANSWERS, JUNK_PROMPTS, E2E_PROMPTS = 8, sized(20, 2), sized(30, 2)
ROUGE_RULE = 0.458  # NoveltyBench's


def by_prompt(rows):
    answers = defaultdict(list)
    for row in rows:
        answers[row["prompt"]].append(row["completion"].strip())
    return answers


def human_answers(data, task, split):
    asked = {row["prompt"] for row in held_out_rows(data, task, split)}
    name = {"validation": "train" if task == "protoqa" else "validation", "test": "test"}[split]
    answers = by_prompt(row for row in read_rows(f"{data}/{task}_{name}.jsonl") if row["prompt"] in asked)
    return {prompt: random.Random(0).sample(own, min(len(own), ANSWERS)) for prompt, own in answers.items()}


def soundness(folder, data, task, split):
    people, rng, words = human_answers(data, task, split), random.Random(0), _embedder().vocabulary.words
    prompts = [Prompt(each, {}, "") for each in people]
    meter = load_meter(VarietyKeys(variety=True), PromptsAlone(), prompts, DEFAULT_EMBEDDING_MODEL, device()).meter

    def others(prompt):
        return [
            rng.choice(people[each])
            for each in rng.sample([each for each in people if each != prompt], sized(ANSWERS, 2))
        ]

    kinds = {
        "People's answers": people.get,
        "Word salad": lambda _: [" ".join(rng.choices(words, k=rng.randint(2, 10))) for _ in range(ANSWERS)],
        "Empty text": lambda _: ["", " ", ".", "..."] * 2,
        "Loops": lambda prompt: [" ".join([rng.choice(people[prompt])] * (3 + at)) for at in range(ANSWERS)],
        "Answers to other prompts": others,
    }
    figures = {}
    for kind, write in kinds.items():
        some = prompts if write == people.get else prompts[:JUNK_PROMPTS]
        drawn = {each.id: [Sample(temperature=1, sample_index=0, text=t) for t in write(each.content)] for each in some}
        table = score_prompts(PromptsAlone(), some, lambda prompt, drawn=drawn: drawn[prompt.id], meter)
        figures[kind] = [np.mean([each.figures[name] for each in table.values()]) for name in ("sound", "distinct")]
    return figures


def grouping(folder, data, split):
    """Only the 52 test questions have clusters of several wordings, so they are halved."""
    questions = read_rows(f"{data}/protoqa_test_clusters.jsonl")[split == "test" :: 2]
    given, answers, truths = by_prompt(read_rows(f"{data}/protoqa_test.jsonl")), [], []
    for question in questions:
        cluster_of = {text: at for at, cluster in enumerate(question["clusters"]) for text in cluster["answers"]}
        answers.append([text for text in given[question["prompt"]] if text in cluster_of])
        truths.append(same_class([cluster_of[text] for text in answers[-1]]))
    found = {
        "Ours": map(same_class, _group([each["prompt"] for each in questions], answers)),
        "Exact matching": (same_class(list(map(normalise, own))) for own in answers),
        "ROUGE rule": (np.array([[rouge(a, b) > ROUGE_RULE for b in own] for a in own]) for own in answers),
    }
    facts = by_prompt(read_rows(f"{data}/e2e_{'test' if split == 'test' else 'train'}.jsonl"))
    asked = random.Random(0).sample([each for each, own in facts.items() if len(own) >= ANSWERS // 2], E2E_PROMPTS)
    described = [facts[each][:ANSWERS] for each in asked]
    return {
        "pairs": {name: pairwise(truths, [*each]) for name, each in found.items()},
        "e2e": [np.mean([*map(len, described)]), np.mean([max(each) + 1 for each in _group(asked, described)])],
    }


def same_class(classes):
    return np.array(classes)[:, None] == np.array(classes)


@cache
def rouge(first, second):
    ours, theirs = (Counter(text.lower().split()) for text in (first, second))
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def pairwise(truths, guesses):
    """Precision, recall and F1 over all pairs of answers to one question."""
    true, guessed = (np.concatenate([m[np.triu_indices(len(m), 1)] for m in each]) for each in (truths, guesses))
    both = (true & guessed).sum()
    return [both / guessed.sum(), both / true.sum(), 2 * both / (true.sum() + guessed.sum())]


def _group(prompts, answers):
    return group_by_meaning([*map(Answers, prompts, answers)], _embedder(), Entailment(DEFAULT_MEANING_MODEL).relations)


@cache
def _embedder():
    return Embedder(DEFAULT_EMBEDDING_MODEL)
