"""The check from start to end."""

import gc
import platform
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import torch
from tqdm import tqdm

from trl_coverage.core.storage import write_whole
from trl_coverage.data.types import Row
from trl_coverage.errors import TrainingError

from .gradients import check_gradients
from .made_up import ONE_BILLION, TINY, Writer, random_model, word_tokenizer
from .race import Track
from .samples import check_large_model, check_samples
from .sampling_speed import race_sampling
from .trainers import silence
from .training_speed import race_dpo, race_sft
from .types import FINDING_HEADER, SPEED_HEADER, Speed, table_head, table_row

PACKAGES = ("trl-coverage", "torch", "transformers", "trl", "peft", "accelerate")


def check(device: str, folder: Path) -> Path:
    """Returns the file that it wrote. A failed check raises, once that file is complete."""
    silence()
    machine, began = torch.cuda.get_device_name() if device == "cuda" else "CPU", time.monotonic()
    path, lines, failed = folder / f"{re.sub(r'[^a-z0-9]+', '-', machine.lower())}.md", list[str](), 0

    def say(line: str) -> None:
        tqdm.write(line)
        lines.append(line)
        write_whole(path, "\n".join(lines) + "\n")  # so that a crash leaves what came before it

    versions = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in PACKAGES)]
    say(f"# {machine}\n\nWritten by `trl-coverage check`, with {', '.join(versions)}.\n\n{table_head(FINDING_HEADER)}")
    for finding in chain(check_gradients(device), check_samples(device), check_large_model(device)):
        say(table_row(finding.cells()))
        failed += not finding.passed
    on_gpu = device == "cuda"
    model = random_model(ONE_BILLION if on_gpu else TINY, torch.bfloat16 if on_gpu else torch.float32, device)
    track = Track(model, turns=8 if on_gpu else 2)
    say(
        f"\nA random Llama of {model.num_parameters():,} parameters. A large matrix product runs at "
        f"{track.peak_rate / 1e12:.3g} TFLOP/s.\n\n{table_head(SPEED_HEADER)}"
    )
    for job, race in tqdm([*_races(track)], "Timing", leave=False, unit=" jobs"):
        try:
            say(table_row(race(track, job).cells()))
        except torch.OutOfMemoryError:
            say(table_row([job, "one side ran out of memory", *[""] * (len(SPEED_HEADER) - 2)]))
        gc.collect()
    say(f"\n{failed or 'No'} checks failed. It took {time.monotonic() - began:.0f} seconds.")
    if failed:
        raise TrainingError(f"{failed} checks failed, so this machine's numbers cannot be trusted. See {path}.")
    return path


def _races(track: Track) -> Iterator[tuple[str, Callable[[Track, str], Speed]]]:
    """On the CPU everything is an eighth as long and as large, which only shows that it runs."""
    writer, batches = Writer(track.model.config.vocab_size), track.turns + 2
    tokenizer = word_tokenizer(writer.vocabulary)
    dpo, sft, sampling = (partial(race, tokenizer=tokenizer) for race in (race_dpo, race_sft, race_sampling))

    def sized(*full: int) -> list[int]:
        return [each if track.on_gpu else max(each // 8, 1) for each in full]

    for size, prompt, answer in (sized(4, 60, 60), sized(32, 60, 60), sized(8, 600, 100)):
        job, pairs = (
            f"Cal-DPO, {size} pairs of {prompt} + {answer} tokens",
            writer.pairs(size * batches, prompt, answer),
        )
        yield job, partial(dpo, rows=pairs, per_device_train_batch_size=size, max_length=None)
    for size, each, prompt, answer in (sized(16, 1, 35, 25), sized(128, 1, 35, 25), sized(128, 8, 35, 25)):
        job = f"SFT, {size} rows of {prompt} + {answer} tokens" + f", {each} a prompt" * (each > 1)
        rows = writer.answers(size * batches // each, each, prompt, answer)
        yield job, partial(sft, rows=rows, size=size, group_by_prompt=each > 1)
    size, length = sized(4, 4096)
    unshared: list[Row] = [{"text": writer.text(length - 1, 0)} for _ in range(size * batches)]
    yield f"SFT, {size} rows of {length} tokens", partial(sft, rows=unshared, size=size, lengths_vary=False)
    for count, prompt, answer in (sized(12, 1000, 16), sized(12, 30, 64)):
        turns = [[writer.text(prompt, 0.3) for _ in range(count)] for _ in range(3)]
        yield f"Sampling, {prompt} + {answer} tokens", partial(sampling, turns=turns, new_tokens=answer)
