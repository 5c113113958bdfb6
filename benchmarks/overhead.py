"""What an objective, the drift probes and the sampler's statistics cost, as ratios.

python benchmarks/overhead.py sft e2e_train.jsonl
python benchmarks/overhead.py drift pandalm_train.jsonl
python benchmarks/overhead.py sampling recipes/data/open_prompts.jsonl
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from trl_coverage import CalDPOConfig, CalDPOTrainer, CoverageSFTConfig, CoverageSFTTrainer, RewardDriftCallback
from trl_coverage.data.prompts import Prompt
from trl_coverage.sampling.local.sampler import LocalSampler
from trl_coverage.sampling.params import SamplingParams
from trl_coverage.sampling.statistics import Statistics
from trl_coverage.sampling.types import Request

LOSSES = ("truncr", "c_div", "lambda_pr")


def build(trainer, config, model, data, **settings):
    with open(data, encoding="utf-8") as file:
        rows = Dataset.from_list([json.loads(line) for line in file])
    on_cpu = {} if torch.cuda.is_available() else {"use_cpu": True, "bf16": False, "activation_checkpointing": False}
    args = config(tempfile.mkdtemp(), save_strategy="no", disable_tqdm=True, **on_cpu, **settings)
    lora = LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")
    return trainer(model, args=args, train_dataset=rows, peft_config=lora)


def build_sft(loss_type, options):
    if loss_type == "stock":
        return build(SFTTrainer, SFTConfig, options.model, options.data, max_steps=2)
    settings = {"loss_type": loss_type, "share_prefixes": False, "max_steps": 2}
    return build(CoverageSFTTrainer, CoverageSFTConfig, options.model, options.data, **settings)


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def step_times(trainers, steps):
    """The trainers take each batch in turn, in rotating order, so that a drifting machine slows all alike."""
    names, times = list(trainers), {name: [] for name in trainers}
    for number, batch in enumerate(islice(trainers["stock"].get_train_dataloader(), steps)):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            trainer = trainers[name]
            times[name].append(timed(trainer.training_step, trainer.model, dict(batch)))
    return times


def peak_memory(loss_type, options):
    """Of a fresh process. Freed blocks go straight back to the system, so that its peak is the live memory's."""
    command = [sys.executable, __file__, "memory", options.data, "--model", options.model, "--loss_type", loss_type]
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    return int(subprocess.run(command, env=environment, capture_output=True, check=True).stdout.split()[-1])


def memory(options):
    build_sft(options.loss_type, options).train()
    on_gpu = torch.cuda.is_available()
    print(torch.cuda.max_memory_allocated() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def sft(options):
    peaks = {name: peak_memory(name, options) for name in ("stock", *options.losses)}
    trainers = {name: build_sft(name, options) for name in peaks}
    for trainer in trainers.values():
        trainer.train()  # warms the kernels up, and fills the truncation window
    times = step_times(trainers, options.steps)
    print(f"{'loss_type':<12}{'time / stock':>14}{'standard error':>16}{'peak memory / stock':>22}")
    for name in options.losses:
        ratios = [ours / stock for ours, stock in zip(times[name], times["stock"], strict=True)]
        error = statistics.stdev(ratios) / len(ratios) ** 0.5
        print(f"{name:<12}{statistics.mean(ratios):>14.3f}{error:>16.3f}{peaks[name] / peaks['stock']:>22.3f}")


def drift(options):
    """Times the probes and a sample of steps, and scales both to a run of TRL's default three epochs."""
    settings = {"max_length": 512, "per_device_train_batch_size": 4, "max_steps": 1, "drift_steps": 0}
    trainer = build(CalDPOTrainer, CalDPOConfig, options.model, options.data, **settings)
    trainer.train()  # warms the kernels up; the timed steps then go on as in a run of three epochs
    loader, trainer.is_in_train, trainer.state.num_train_epochs = trainer.get_train_dataloader(), True, 3
    batches = list(islice(loader, options.steps))
    # Only the first epoch runs the reference.
    first, later = ([timed(trainer.training_step, trainer.model, batch) for batch in batches] for _ in range(2))

    run_steps = trainer.state.max_steps = 3 * len(loader)
    callback = RewardDriftCallback(trainer)
    probe, interval = callback.probe(trainer.state), callback.interval(trainer.state)
    probes = len({*range(0, run_steps, interval), run_steps})
    training = len(loader) * (statistics.mean(first) + 2 * statistics.mean(later))
    share = (probes * timed(probe.policy) + timed(probe.reference)) / training
    print(f"{probes} probes of {len(probe.rows)} pairs add {share:.1%} to a run of {run_steps} steps")


def sampling(options):
    """128 samples a turn, which fill the sampler's default batch."""
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype="float32", device_map="auto")
    tokenizer, kinds = (
        AutoTokenizer.from_pretrained(options.model),
        {
            "none": Statistics(),
            "reshape": Statistics(reshape=True),
            "reshape, top 200": Statistics(reshape=True, reshape_top_k=200),
            "TURN's entropy": Statistics(entropy=True),
        },
    )
    samplers = {name: LocalSampler(model, tokenizer, statistics=each) for name, each in kinds.items()}
    with open(options.data, encoding="utf-8") as file:
        prompts = [Prompt(json.loads(line)["prompt"], {}, options.data) for line in islice(file, 4)]
    names, times = list(kinds), {name: [] for name in kinds}
    for turn in range(options.steps + 1):
        requests = [
            Request(at, prompt, SamplingParams(options.tokens, seed=turn, temperature=t), range(16))
            for at, prompt in enumerate(prompts)
            for t in (0.8, 1.5)
        ]
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name].append(timed(list, samplers[name].draw(requests if turn else requests[:2])))
    for name in names[1:]:
        added = [each / plain - 1 for each, plain in zip(times[name][1:], times["none"][1:], strict=True)]
        print(f"{name} adds {statistics.median(added):.1%} ({min(added):.1%} to {max(added):.1%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    jobs = {"sft": sft, "drift": drift, "sampling": sampling, "memory": memory}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data", help="a JSON Lines file in TRL's format")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--losses", nargs="+", default=LOSSES, help="for `sft`")
    parser.add_argument("--loss_type", default="stock", help="for `memory`")
    parser.add_argument("--tokens", type=int, default=12, help="for `sampling`")
    options = parser.parse_args()
    jobs[options.job](options)
