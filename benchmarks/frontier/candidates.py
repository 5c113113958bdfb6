"""Ideas that are not in the package. One moves there only if it wins on held-out real data."""

from collections import defaultdict
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from sklearn.cluster import KMeans

from trl_coverage import CalDPOTrainer
from trl_coverage.compat.dpo_trainer import reference_log_probs, with_reference, with_reference_given
from trl_coverage.objectives.branches import Branches, _Predictions
from trl_coverage.objectives.sft import OBJECTIVES, BranchGem
from trl_coverage.objectives.tokens import IGNORED

FORK_SHARE, OPENING_TOKENS = 0.3, 2


class ForkGem(BranchGem):
    """`branch_gem` at the 30% of tokens where the starting model has most entropy, much as in SED-SFT."""

    load_start = None

    def prepare(self, batches):
        start = self.load_start()
        found = [(_Predictions(batch).prefixes, self.forkiness(start, batch)) for batch in batches()]
        prefixes, scores = map(np.concatenate, zip(*found, strict=True))
        forks = self.are_forks(scores)
        self._branches = Branches(np.unique(prefixes[forks]), forks.mean())

    @torch.no_grad()
    def forkiness(self, start, batch):
        entropies = []
        for ids, labels in zip(batch["input_ids"].split(16), batch["labels"].split(16), strict=True):
            logits = start(input_ids=ids[:, :-1].to(start.device)).logits[labels[:, 1:] != IGNORED]
            entropies.append(torch.special.entr(logits.float().softmax(dim=1)).sum(dim=1))
        return torch.cat(entropies).cpu().numpy()

    def are_forks(self, scores):
        return scores >= np.quantile(scores, 1 - FORK_SHARE)


class OpeningGem(ForkGem):
    """`branch_gem` at an answer's first two tokens, which is where most references part ways."""

    def forkiness(self, _, batch):
        supervised = batch["labels"][:, 1:] != IGNORED
        return supervised.cumsum(dim=1)[supervised].numpy()

    def are_forks(self, scores):
        return scores <= OPENING_TOKENS


@contextmanager
def as_gem(loss_type, load_start):
    """Yields the name under which the trainer runs this loss."""
    found = {"fork_gem": ForkGem, "opening_gem": OpeningGem}.get(loss_type)
    with (
        patch.dict(OBJECTIVES, {"gem": found} if found else {}),
        patch.object(ForkGem, "load_start", staticmethod(load_start)),
    ):
        yield "gem" if found else loss_type


def in_mode(prompt, mode):
    head, _, last_line = prompt.rpartition("\n")
    return f"{head}\nStyle {'ABCDEFGH'[mode]}\n{last_line}"


def with_modes(rows, count, embed):
    """Mode conditioning (arXiv 2512.01127). The modes are clusters of what an answer adds to its prompt."""
    prompts, answers = (embed([row[name] for row in rows]) for name in ("prompt", "completion"))
    added = answers - (answers * prompts).sum(axis=1, keepdims=True) * prompts
    modes = KMeans(min(count, len(rows)), n_init=4, random_state=0).fit_predict(added)
    return [row | {"prompt": in_mode(row["prompt"], mode)} for row, mode in zip(rows, modes, strict=True)]


def with_own_samples(rows, samples, are_sound):
    """Self-distillation: a model's sound samples become further references."""
    texts = defaultdict(dict)
    for each in samples:
        if each.finish_reason != "length":
            texts[each.prompt_index][each.text] = None
    for at, row in enumerate(rows):
        own = [*texts[at]]
        yield row
        yield from (row | {"completion": text} for text, ok in zip(own, are_sound(at, own), strict=True) if ok)


class Softened(CalDPOTrainer):
    """Soft Preference Learning (arXiv 2511.08594) in runs named `spl`: DPO against a reference at temperature 2.

    The paper's alpha is `beta` here, and its beta is half of that.
    """

    def batch_loss(self, stock_loss, model, inputs, outputs):
        if not (self.args.run_name or "").startswith("spl"):
            return super().batch_loss(stock_loss, model, inputs, outputs)
        batch = with_reference(inputs, reference_log_probs(self, inputs) / 2)
        with with_reference_given(self, [("sigmoid", 1.0)]):
            return stock_loss(model, batch, outputs)
