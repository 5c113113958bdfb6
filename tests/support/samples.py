"""Samples and requests, made by hand."""

from trl_coverage.data.prompts import Prompt
from trl_coverage.sampling.params import SamplingParams
from trl_coverage.sampling.types import Request, Sample


def as_samples(texts):
    return [Sample(temperature=1, sample_index=n, text=text) for n, text in enumerate(texts)]


def request(text, count, max_new_tokens, **params):
    return Request(0, Prompt(text, {}, "the prompt"), SamplingParams(max_new_tokens, **params), range(count))
