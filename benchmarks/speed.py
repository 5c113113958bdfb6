"""How much faster than stock TRL and transformers on real data, as ratios measured side by side.

    python benchmarks/speed.py DATA_FOLDER [--jobs dpo e2e ...]

DATA_FOLDER holds pandalm_train.jsonl, e2e_train.jsonl, protoqa_train.jsonl and squad.jsonl. The model is SmolLM2-135M,
in float32 on the CPU. `trl-coverage check` gives the table of a GPU.
"""

import argparse
import json
import random
from pathlib import Path

import datasets
import torch
import transformers

from trl_coverage.check.made_up import TINY, random_model
from trl_coverage.check.race import Track
from trl_coverage.check.sampling_speed import race_sampling
from trl_coverage.check.training_speed import race_dpo, race_sft
from trl_coverage.check.types import SPEED_HEADER, table_head, table_row

MODEL = "HuggingFaceTB/SmolLM2-135M"


def jobs(track, data, smallest):
    plain, chat = (transformers.AutoTokenizer.from_pretrained(name) for name in (MODEL, f"{MODEL}-Instruct"))
    plain.pad_token = plain.eos_token

    def rows(name):
        return [json.loads(line) for line in Path(data, f"{name}.jsonl").read_text("utf-8").splitlines()]

    def sampling(job, name):
        size = 1 if smallest else 4
        prompts = random.Random(0).sample(sorted({row["prompt"] for row in rows(name)}), 3 * size)
        return race_sampling(track, job, [prompts[at::3] for at in range(3)], plain, new_tokens=16)

    def unshared(size, length):
        """The worst case: every token is supervised, nothing is padded, and only the first token is shared."""
        rng, length = random.Random(0), 256 if smallest else length
        made_up = [{"input_ids": [1, *rng.choices(range(2, len(plain)), k=length - 1)]} for _ in range(size * 9)]
        return race_sft(
            track, f"Nothing to share, {size} x {length:,} tokens", made_up, plain, size, lengths_vary=False
        )

    pairs = {"per_device_train_batch_size": 4, "max_length": 512}
    return {
        "dpo": lambda: race_dpo(track, "Cal-DPO, PandaLM", rows("pandalm_train"), chat, **pairs),
        "e2e": lambda: race_sft(track, "SFT, E2E shuffled", rows("e2e_train"), plain, 16),
        "protoqa": lambda: race_sft(
            track, "SFT, ProtoQA, `group_by_prompt`", rows("protoqa_train")[:4000], plain, 20, group_by_prompt=True
        ),
        "squad_sampling": lambda: sampling("Sampling, SQuAD", "squad"),
        "protoqa_sampling": lambda: sampling("Sampling, ProtoQA", "protoqa_train"),
        "short": lambda: unshared(4, 256),
        "long": lambda: unshared(1, 4096),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--jobs", nargs="+", help="dpo, e2e, protoqa, squad_sampling, protoqa_sampling, short, long")
    parser.add_argument("--steps", type=int, default=4, choices=range(2, 9), help="timed steps of each training job")
    parser.add_argument("--smallest", action="store_true", help="only check that the jobs run")
    options = parser.parse_args()
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    if options.smallest:
        model = random_model(TINY._replace(vocab_size=model.config.vocab_size), torch.float32, "cpu")
    track = Track(model, 2 if options.smallest else options.steps)
    print(f"{torch.get_num_threads()} threads: {track.peak_rate / 1e9:.0f} GFLOP/s in a large matrix product\n")
    print(table_head(SPEED_HEADER), flush=True)
    every = jobs(track, options.data, options.smallest)
    for name in options.jobs or every:
        print(table_row(every[name]().cells()), flush=True)
