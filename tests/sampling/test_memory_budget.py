"""The sampler keeps within its memory, and draws the same samples there."""

import random

import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from transformers import AutoConfig

from tests.support.models import make_model
from tests.support.sampling import PROMPTS, TOKENIZER, compared, drawn
from trl_coverage import sample
from trl_coverage.sampling.local import lane_reader, lanes, pool_reader, room
from trl_coverage.sampling.local.lanes import Lanes
from trl_coverage.sampling.local.rows import Start
from trl_coverage.sampling.params import SamplingParams
from trl_coverage.sampling.types import Request

LONG = ["".join(random.Random(seed).choices("abcdef", k=150)) for seed in range(24)]


def allocations(work):
    """Each allocation and release of torch, in order."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiled:
        result = work()
    events = [each for each in profiled.profiler.kineto_results.events() if each.name() == "[memory]"]
    return result, torch.tensor([each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())])


@pytest.fixture
def visible(monkeypatch):
    monkeypatch.setattr(lanes, "_zeros", lambda shape, dtype, _: torch.zeros(shape, dtype=dtype))  # to the profiler
    for reader in (lane_reader, pool_reader):
        monkeypatch.setattr(reader, "tokens_per_pass", lambda _: 64)


def test_the_peak_stays_under_the_free_memory(each_path, visible, monkeypatch):
    model, free = compared(make_model(num_hidden_layers=12)), 5_000_000

    def work():
        return drawn(sample(model, TOKENIZER, LONG, max_new_tokens=3))

    unbounded, before = allocations(work)
    monkeypatch.setattr(room, "free_bytes", lambda _: free)
    bounded, after = allocations(work)
    assert bounded == unbounded and after.cumsum(0).max() < free < before.cumsum(0).max() / 2


def test_a_step_copies_no_prompt(visible, monkeypatch):
    model, largest, step = make_model(hidden_size=256, num_attention_heads=2, num_key_value_heads=2), [], Lanes.step

    def watched(*arguments):
        result, sizes = allocations(lambda: step(*arguments))
        largest.append(sizes.max())
        return result

    monkeypatch.setattr(Lanes, "step", watched)
    sample(model, TOKENIZER, LONG[:2], num_samples=4, max_new_tokens=4)
    assert max(largest) < 150 * 256 * 4 / 4  # a quarter of one prompt's keys in one layer


def test_long_prompts_are_read_in_parts(visible, monkeypatch):
    model, widths = compared(make_model()), []
    prompts = [LONG[0], LONG[0][:100] + "x", LONG[1], *PROMPTS, "z"]
    hook = model.get_input_embeddings().register_forward_pre_hook(lambda _, args: widths.append(args[0].numel()))
    in_parts = sample(model, TOKENIZER, prompts, num_samples=3, max_new_tokens=4)
    hook.remove()
    monkeypatch.setattr(lane_reader, "tokens_per_pass", lambda _: 10_000)
    whole = sample(model, TOKENIZER, prompts, num_samples=3, max_new_tokens=4)
    assert max(widths) <= 64 and drawn(in_parts) == drawn(whole)
    assert [each.logprob for each in in_parts] == pytest.approx([each.logprob for each in whole], abs=1e-4)


@pytest.mark.parametrize("samples", [1, 16, 112])
def test_a_7b_model_with_long_prompts_fits_an_80_gb_card(monkeypatch, samples):
    monkeypatch.setattr(room, "free_bytes", lambda _: 80e9 - 13.5e9)
    config = AutoConfig.for_model("llama")  # Llama 2 7B, which has no grouped keys
    assert room.bytes_per_token(config, torch.bfloat16) == 2**19
    request = Request(0, None, SamplingParams(128), range(samples))
    starts = [Start(request, (at,) * 2000, "", frozenset(), None) for at in range(500)]
    found = room.room_for(starts, 128, room.tokens_that_fit(config, torch.bfloat16, torch.device("cpu")), True)
    assert found.tokens * 2**19 < 34e9 and found.rows >= (29 if samples == 1 else 96)


def test_running_out_of_memory_shrinks_the_batch(each_path, caplog):
    model, options, calls = compared(make_model()), {"num_samples": 9, "max_new_tokens": 12, "stop": list("abcd")}, []
    expected = drawn(sample(model, TOKENIZER, PROMPTS, **options))

    def fail_now_and_then(*_):
        calls.append(1)
        if len(calls) in (6, 8, 30):
            raise torch.OutOfMemoryError

    model.model.layers[1].register_forward_hook(fail_now_and_then)
    assert drawn(sample(model, TOKENIZER, PROMPTS, **options)) == expected
    assert "goes on with 4 samples at a time" in caplog.text


def test_one_sample_that_does_not_fit_is_an_error():
    def fail(*_):
        raise torch.OutOfMemoryError

    model = compared(make_model())
    model.register_forward_hook(fail)
    with pytest.raises(torch.OutOfMemoryError):
        sample(model, TOKENIZER, PROMPTS)
