"""A full grid on ProtoQA, scored on every prompt, so that a search can be replayed on any split."""

from collections import defaultdict

from benchmarks.frontier.size import sized
from benchmarks.frontier.training import write_rows
from trl_coverage.data.prompts import prompts_in_file
from trl_coverage.sampling.local.sampler import LocalSampler
from trl_coverage.sampling.params import SamplingParams
from trl_coverage.sampling.saved_model import LoadingKeys, SavedModel
from trl_coverage.sampling.types import Request
from trl_coverage.sampling.variants import Variant, VariedModel
from trl_coverage.scoring.answers import AnswerScorer
from trl_coverage.studies.sweep.config import DEFAULT_TEMPERATURES
from trl_coverage.studies.sweep.search_keys import DEFAULT_CUTS

from .models import MODEL, RECIPES, held_out_protoqa

BLENDS, SAMPLES, PROMPTS = sized((1.0, 0.75, 0.5), (1.0, 0.5)), sized(16, 2), sized(160, 6)


def varied(run, checkpoint, blend):
    keys = LoadingKeys(dtype="bfloat16")
    return VariedModel(SavedModel(run, keys), Variant(checkpoint, blend), SavedModel(MODEL, keys))


def prompts_of(folder, data, count):
    write_rows(folder / "prompts.jsonl", held_out_protoqa(data, count))
    return prompts_in_file(folder / "prompts.jsonl", {})


def score_variant(folder, data, run, checkpoint, blend, count):
    """[prompts, cuts, temperatures, 2] precision and recall."""
    model, prompts, scorer = varied(run, checkpoint, blend), prompts_of(folder, data, count), AnswerScorer()
    scorer.usable(prompts)
    sampler, table = LocalSampler(model.load(), model.run.tokenizer, batch_size=1120), []
    for some in (prompts[start : start + 4] for start in range(0, len(prompts), 4)):
        cells = [(prompt, SamplingParams(6, ("\n",), **cuts._asdict())) for prompt in some for cuts in DEFAULT_CUTS]
        requests = [
            Request(at, p, d.at(t), range(SAMPLES)) for at, (p, d) in enumerate(cells) for t in DEFAULT_TEMPERATURES
        ]
        drawn = defaultdict(list)
        for sample in (each for batch in sampler.draw(requests) for each in batch):
            drawn[sample.prompt_index, sample.temperature].append(sample)
        figures = [
            [scorer.score(p, drawn[at, t]).figures for t in DEFAULT_TEMPERATURES] for at, (p, _) in enumerate(cells)
        ]
        pairs = [[[each["precision"], each["recall"]] for each in row] for row in figures]
        table += [pairs[start : start + len(DEFAULT_CUTS)] for start in range(0, len(pairs), len(DEFAULT_CUTS))]
    return table


def variants_of(run):
    earlier = [f"{run}/{RECIPES['protoqa'].checkpoint(epoch)}" for epoch in sized((1, 2), (1,))]
    return [Variant(checkpoint, blend) for checkpoint in (None, *earlier) for blend in BLENDS]


def grid_jobs(run, name, data):
    common = {"data": data, "run": run, "count": PROMPTS}
    return {
        f"{name}/grid-{(each.checkpoint or 'final').rpartition('-')[2]}-{each.blend}": (
            score_variant,
            common | each._asdict(),
        )
        for each in variants_of(run)
    }
