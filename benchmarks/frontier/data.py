"""The files that the recipes name, cut from the public data sets. No prompt is in two splits."""

import random
from collections import defaultdict

from .size import sized
from .training import read_rows, write_rows

MOST_REFERENCES = 6


def by_prompt(path):
    """In an order that is random, and the same every time."""
    groups = defaultdict(list)
    for row in read_rows(path):
        groups[row["prompt"]].append(row)
    shuffle = random.Random(0).sample
    return [shuffle(rows, len(rows)) for rows in shuffle([*groups.values()], len(groups))]


def write(folder, **files):
    """Each file is a list of prompts, and each of those a list of rows."""
    for name, groups in files.items():
        write_rows(folder / f"{name}.jsonl", [row for rows in sized(groups, groups[:4]) for row in rows])


def cut(groups, start, end=None):
    return sized(groups[start:end], groups)


def first_of(groups):
    return [rows[:1] for rows in groups]


def comve(folder, data):
    train, validation, test = (by_prompt(f"{data}/comve_{each}.jsonl") for each in ("train", "validation", "test"))
    write(folder, one=first_of(train[:320]), several=train[:320], validation=validation[:72], test=test[:80])


def protoqa(folder, data):
    rows = {each[0]["prompt"]: each for each in by_prompt(f"{data}/protoqa_train.jsonl")}
    questions = by_prompt(f"{data}/protoqa_train_clusters.jsonl")
    train = [rows[each[0]["prompt"]] for each in questions[:320]]
    test = by_prompt(f"{data}/protoqa_test_clusters.jsonl") + cut(questions, 480, 708)
    write(folder, one=first_of(train), validation=cut(questions, 320, 480), test=test)


def e2e(folder, data):
    """Its two files are pooled, since they name different restaurants."""
    every = by_prompt(f"{data}/e2e_train.jsonl") + by_prompt(f"{data}/e2e_test.jsonl")
    rich = [rows for rows in random.Random(0).sample(every, len(every)) if len(rows) >= MOST_REFERENCES]
    test, validation, train = rich[:48], cut(rich, 48, 80), cut(rich, 80)
    write(folder, one=first_of(train[:192]), several=[rows[:MOST_REFERENCES] for rows in train[:96]])
    write(folder, validation=validation, test=test)


def comve_pairs(folder, data):
    parts = ("train", "validation", "test")
    train, validation, test = (by_prompt(f"{data}/comve_pairs_{each}.jsonl") for each in parts)
    write(folder, start=_both_sides(train[:128]), train=cut(train, 128, 448), reward=cut(train, 608))
    write(folder, validation=validation[:96], validation_prompts=_prompts(cut(validation, 128, 160)))
    write(folder, test=test[:128], test_prompts=_prompts(cut(test, 200, 240)))


def imdb_pairs(folder, data):
    """The shortest reviews, to save time. Samples go on from three words that both sides of a pair begin with."""

    def shortest_first(part):
        rows = read_rows(f"{data}/imdb_edits_{part}.jsonl")
        return [[row] for row in sorted(rows, key=lambda row: len(row["chosen"] + row["rejected"]))]

    def openings(pairs):
        begun = ([" ".join(row[side].split()[:3]) for side in ("chosen", "rejected")] for (row,) in pairs)
        return dict.fromkeys(f"{pairs[0][0]['prompt']} {chosen}" for chosen, rejected in begun if chosen == rejected)

    train, validation, test = map(shortest_first, ("train", "validation", "test"))
    tuning = [*openings(validation)][:24]
    testing = [each for each in openings(test) if each not in sized(tuning, ())][:32]
    write(folder, train=train[:96], start=_both_sides(cut(train, 128, 176)), validation=validation[:24], test=test[:40])
    write(folder, validation_prompts=[[{"prompt": each}] for each in tuning])
    write(folder, test_prompts=[[{"prompt": each}] for each in testing])


def _both_sides(pairs):
    """For the model that preference training starts from, which has no preference yet."""
    return [
        [{"prompt": row["prompt"], "completion": row[side]} for side in ("chosen", "rejected")] for row, *_ in pairs
    ]


def _prompts(groups):
    return [[{"prompt": rows[0]["prompt"]}] for rows in groups]


DATA = {each.__name__: each for each in (comve, protoqa, e2e, comve_pairs, imdb_pairs)}
