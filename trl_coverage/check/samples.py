"""The sampler on the device: its log-probabilities against plain passes on the CPU, and its memory."""

from collections.abc import Iterator

import torch
from transformers import PreTrainedModel

from trl_coverage.prefixes.attention import MOST_MERGED_ON_GPU
from trl_coverage.prefixes.comparison import disagreement
from trl_coverage.sampling.local.room import SHARE_OF_FREE_MEMORY, free_bytes
from trl_coverage.sampling.sample import sample
from trl_coverage.sampling.types import Sample

from .made_up import SEVEN_BILLION, TINY, Writer, random_model, word_tokenizer
from .types import Finding

ALLOWED = {torch.float32: 1e-4, torch.float16: 0.01, torch.bfloat16: 0.05}  # nats a token
LARGE_CARD = 70e9  # bytes
FOR_A_PASS = 0.1  # of the free memory


def check_samples(device: str) -> Iterator[Finding]:
    writer, tokenizer = Writer(TINY.vocab_size), word_tokenizer(TINY.vocab_size)
    examples = writer.text(MOST_MERGED_ON_GPU + 50 if device == "cuda" else 40, 0)
    prompts = [examples * (at > 1) + writer.text(12) for at in range(6)]
    for window, how in [(None, "in place"), (8, "with a sliding window")]:
        exact = random_model(TINY, torch.float32, "cpu", window)
        for dtype, allowed in ALLOWED.items():
            model = random_model(TINY, dtype, device, window)
            model.load_state_dict(exact.state_dict())
            drawn = sample(model, tokenizer, prompts, temperatures=[0.7], num_samples=5, max_new_tokens=9, batch_size=8)
            gaps = [_gap(exact, tokenizer(prompts[each.prompt_index])["input_ids"], each) for each in drawn]
            name = str(dtype).removeprefix("torch.")
            yield Finding(f"Samples' log-probabilities, {name}, {how}", torch.tensor(gaps).max().item(), allowed)
            if not window:  # else both checks would pass on the padded path
                failed = disagreement(model, model, model.device) is not None
                yield Finding(f"Refusals of a prefix tree, {name}", failed, 0)


@torch.no_grad()
def _gap(model: PreTrainedModel, prompt: list[int], drawn: Sample) -> float:
    logits = model(torch.tensor([prompt + drawn.token_ids])).logits[0, len(prompt) - 1 : -1] / drawn.temperature
    expected = logits.log_softmax(dim=1)[range(len(logits)), drawn.token_ids].sum().item()
    return abs((drawn.logprob or 0) - expected) / len(logits)


def check_large_model(device: str) -> Iterator[Finding]:
    """Only on a card of the 80 GB class."""
    if device == "cpu" or free_bytes(torch.device(device)) < LARGE_CARD:
        return
    model, writer = random_model(SEVEN_BILLION, torch.bfloat16, device), Writer(SEVEN_BILLION.vocab_size)
    allowed = torch.cuda.memory_allocated() + (SHARE_OF_FREE_MEMORY + FOR_A_PASS) * free_bytes(model.device)
    for prompts, each in [(8, 16), (64, 1)]:
        torch.cuda.reset_peak_memory_stats()
        failures = torch.cuda.memory_stats()["num_ooms"]
        sample(
            model, word_tokenizer(writer.vocabulary), [writer.text(2000, 0) for _ in range(prompts)], num_samples=each
        )
        job = f"7B model, {prompts} prompts of 2,000 tokens, {each} samples each"
        yield Finding(f"{job}: peak GB", torch.cuda.max_memory_allocated() / 1e9, allowed / 1e9)
        yield Finding(f"{job}: times out of memory", torch.cuda.memory_stats()["num_ooms"] - failures, 0)
