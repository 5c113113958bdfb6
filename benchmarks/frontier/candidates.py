"""Variants of our own that are not in the package. One moves there only if it wins on held-out real data."""

from collections import Counter, defaultdict

import numpy as np
import torch

from trl_coverage import CoverageSFTTrainer
from trl_coverage.compat.fused_head import HeadTap
from trl_coverage.objectives.truncation import keep_lowest
from trl_coverage.scoring.embedding import Embedder


def _split(ids, labels):
    """A padded row as its prompt and its completion."""
    supervised = [at for at, label in enumerate(labels) if label != -100 and at]
    return tuple(ids[: supervised[0]]), tuple(ids[supervised[0] : supervised[-1] + 1])


class Candidate(CoverageSFTTrainer):
    """Trains on `terms` in the place of the log-probabilities. `references` counts each prompt's completions."""

    def __init__(self, *args, strength, embedding_model, **kwargs):
        super().__init__(*args, **kwargs)
        self.strength, self.embedding_model, self.references = strength, embedding_model, defaultdict(Counter)
        for row in self.train_dataset:
            prompt, completion = _split(row["input_ids"], row.get("labels", row["input_ids"]))
            self.references[prompt][completion] += 1
        self.prepare()

    def prepare(self):
        pass

    def compute_loss(self, model, inputs, **kwargs):
        rows = list(map(_split, inputs["input_ids"].tolist(), inputs["labels"].tolist()))

        def replace(output, _):
            output.log_probs = self.terms(output, rows)

        return super().compute_loss(HeadTap(model, replace), inputs, **kwargs)


class RareInText(Candidate):
    """A row weighs its number of copies to the power -strength. Each prompt keeps its total weight."""

    def crowding(self, counts):
        return np.array(list(counts.values()), dtype=float)

    def prepare(self):
        self.weights = {}
        for prompt, counts in self.references.items():
            rarity = self.crowding(counts) ** -self.strength
            rarity *= counts.total() / (rarity @ list(counts.values()))
            self.weights |= {(prompt, completion): weight for completion, weight in zip(counts, rarity, strict=True)}

    def terms(self, output, rows):
        return output.log_probs * output.log_probs.new_tensor([self.weights[row] for row in rows])[:, None]


class RareInMeaning(RareInText):
    """As above, with near copies counted too, by a Gaussian kernel as wide as the prompt's mean embedding distance."""

    def prepare(self):
        completions = list({each for counts in self.references.values() for each in counts})
        texts = self.processing_class.batch_decode(completions, skip_special_tokens=True)
        self.vectors = dict(zip(completions, Embedder(self.embedding_model)(texts), strict=True))
        super().prepare()

    def crowding(self, counts):
        vectors = np.stack([self.vectors[each] for each in counts])
        squared = (2 - 2 * vectors @ vectors.T).clip(0)
        return np.exp(-squared / max(squared.mean(), 1e-6)) @ super().crowding(counts)


class TruncRPerPrompt(Candidate):
    """Drops the likeliest share of each prompt's rows in the batch. It needs `group_by_prompt`."""

    def terms(self, output, rows):
        scores = (output.log_probs.detach().sum(dim=1) / output.label_mask.sum(dim=1)).cpu()
        groups, weights = defaultdict(list), torch.ones_like(scores)
        for at, (prompt, _) in enumerate(rows):
            groups[prompt].append(at)
        for group in groups.values():
            weights[group] = keep_lowest(scores[group], scores[group].double(), self.strength)
        return output.log_probs * weights.to(output.log_probs.device)[:, None]


CANDIDATES = {
    "rare_in_text": RareInText,
    "rare_in_meaning": RareInMeaning,
    "truncr_per_prompt": TruncRPerPrompt,
}
