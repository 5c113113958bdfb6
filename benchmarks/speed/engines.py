"""The samplers that are timed. Each loads a model, and gives a function that does a job and counts its new tokens."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import psutil

from .serving import serving

TEMPERATURES = (0.7, 1.0, 1.3)
THREADS = int(os.environ.get("OMP_NUM_THREADS") or psutil.cpu_count(logical=False))
MOST_SLOTS = 256  # of llama.cpp


class Job(NamedTuple):
    prompts: list[str]
    ids: list[list[int]]
    tokens: list[list[str]]
    samples: int  # of each prompt, at each temperature
    new_tokens: int


@contextmanager
def ours(folder, job, dtype):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from trl_coverage import sample

    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype), AutoTokenizer.from_pretrained(folder)

    def do(job):
        settings = {"temperatures": TEMPERATURES, "num_samples": job.samples, "max_new_tokens": job.new_tokens}
        return sum(len(each.token_ids) for each in sample(model, tokenizer, job.prompts, **settings))

    yield do


@contextmanager
def ctranslate2(folder, job, compute_type, static):
    """One replica for each core, which share their weights: that beat one replica with all the threads."""
    sys.modules.update(torch=None, transformers=None)  # its converters would load them, and add to its memory
    from ctranslate2 import Generator

    generator = Generator(str(folder), compute_type=compute_type, inter_threads=THREADS, intra_threads=1)

    def do(job):
        settings = {"max_length": job.new_tokens, "sampling_topk": 0, "include_prompt_in_result": False}
        results = []
        for temperature in TEMPERATURES:
            generate = partial(
                generator.generate_batch, sampling_temperature=temperature, asynchronous=True, **settings
            )
            if static:
                for each in job.tokens:
                    results += generate([each[-1:]] * job.samples, static_prompt=each[:-1])
            else:  # in as many parts as keep every replica busy
                for part in filter(None, (job.tokens[at::THREADS] for at in range(THREADS))):
                    results += generate(part, num_hypotheses=job.samples)
        return sum(len(ids) for each in results for ids in each.result().sequences_ids)

    yield do


@contextmanager
def llama_cpp(file, job, cache_type, banned):
    """A slot for every sample, up to its limit. Those of one request share a reading of its prompt.

    On a CPU it was faster without flash attention, and without a unified cache. It fails a request whose
    answer has part of a character, so such tokens are `banned`.
    """
    slots = min(len(job.ids) * len(TEMPERATURES), MOST_SLOTS // job.samples) * job.samples
    settings = {"parallel": slots, "ctx-size": slots * (max(map(len, job.ids)) + job.new_tokens + 1), "cache-ram": 0}
    settings |= {"threads": THREADS, "threads-http": len(job.ids) * len(TEMPERATURES) + 1}
    settings |= {"cache-type-k": cache_type, "cache-type-v": cache_type, "flash-attn": "off"}
    flags = [str(word) for name, value in settings.items() for word in (f"--{name}", value)]
    with serving(["llama-server", "--model", file, *flags], file.parent) as url:

        def complete(job, ids, temperature):
            asked = {"prompt": ids, "n_cmpl": job.samples, "n_predict": job.new_tokens, "temperature": temperature}
            body = json.dumps(
                asked | {"samplers": ["temperature"], "logit_bias": [[each, False] for each in banned]}
            ).encode()
            request = Request(f"{url}/completion", body, {"Content-Type": "application/json"})
            try:
                with build_opener(ProxyHandler({})).open(request) as reply:
                    return sum(each["tokens_predicted"] for each in json.load(reply))
            except HTTPError as error:
                raise RuntimeError(error.read()) from None

        def do(job):
            with ThreadPoolExecutor(slots) as pool:
                asked = [pool.submit(complete, job, ids, t) for ids in job.ids for t in TEMPERATURES]
            return sum(each.result() for each in asked)

        yield do


def quantized(file, kind):
    made = file.with_stem(kind)
    subprocess.run(["llama-quantize", "--pure", file, made, kind], check=True, capture_output=True)
    return made
