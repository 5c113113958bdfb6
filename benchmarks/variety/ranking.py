"""Does `distinct`, with the references hidden, rank settings as true recall does? And do the usual metrics?"""

import math
from collections import Counter, defaultdict

import numpy as np
from scipy.stats import spearmanr

from benchmarks.frontier.training import read_rows, write_rows
from trl_coverage import SweepConfig, run_sweep
from trl_coverage.scoring.embedding import DEFAULT_EMBEDDING_MODEL, Embedder

from .settings import held_out_rows

RIVALS = ("distinct bigrams", "self-BLEU", "embedding distance")


def score(folder, data, task, split, samples):
    """One model's settings. The means are over all prompts, and each temperature is chosen on half of them."""
    write_rows(folder / "references.jsonl", held_out_rows(data, task, split))
    common = {"samples_file": samples, "num_blocks": 0}
    hidden = run_sweep(SweepConfig(output_dir=str(folder / "hidden"), variety=True, **common))
    known = run_sweep(
        SweepConfig(
            output_dir=str(folder / "known"), eval_file=str(folder / "references.jsonl"), variety=False, **common
        )
    )
    held_out_recall = {point["temperature"]: point["figures"]["recall"]["value"] for point in known["points"]}
    chosen = {"without": hidden["recommended_temperature"], "with": known["recommended_temperature"]}
    return {
        "recall": over_both_splits(known, "recall"),
        "distinct": [hidden["budget"] * each for each in over_both_splits(hidden, "recall")],
        "sound": over_both_splits(hidden, "precision"),
        "chosen": {name: [t, held_out_recall.get(t)] for name, t in chosen.items()},
        **rivals(read_rows(samples)),
    }


def over_both_splits(sweep, axis):
    sizes, means = sweep["num_prompts"], [sweep["selection"][axis], np.mean(sweep["units"][axis], axis=0)]
    return np.average(means, axis=0, weights=[sizes["selection"], sizes["test"]]).tolist()


def rivals(rows):
    """For each temperature, signed so that more is more varied."""
    cells, embed = defaultdict(lambda: defaultdict(list)), Embedder(DEFAULT_EMBEDDING_MODEL)
    for row in rows:
        cells[row["temperature"]][row["prompt"]].append(row["text"].strip())
    texts = sorted({row["text"].strip() for row in rows})
    vectors = dict(zip(texts, embed(texts), strict=True))

    def of(answers):
        words, own = [each.lower().split() for each in answers], np.array([vectors[each] for each in answers])
        bigrams = sum((ngrams(["<s>", *each, "</s>"], 2) for each in words), Counter())
        self_bleu = np.mean([bleu(each, words[:at] + words[at + 1 :]) for at, each in enumerate(words)])
        return len(bigrams) / bigrams.total(), -self_bleu, 1 - (own @ own.T)[np.triu_indices(len(own), 1)].mean()

    means = np.array([np.mean([of(each) for each in cells[t].values()], axis=0) for t in sorted(cells)])
    return dict(zip(RIVALS, means.T.tolist(), strict=True))


def ngrams(words, n):
    return Counter(tuple(words[at : at + n]) for at in range(len(words) - n + 1))


def bleu(words, others):
    """Up to 4-grams, smoothed, without the brevity penalty."""
    logs = []
    for n in range(1, min(len(words), 4) + 1):
        own, seen = ngrams(words, n), Counter()
        for other in others:
            seen |= ngrams(other, n)
        logs.append(math.log(max((own & seen).total(), 0.1) / own.total()))
    return math.exp(np.mean(logs)) if logs else 1.0


def correlations(stages):
    recall = [value for stage in stages for value in stage["recall"]]
    return {
        name: spearmanr(recall, [value for stage in stages for value in stage[name]]).statistic
        for name in ("distinct", *RIVALS)
    }
