"""How much faster than stock TRL and transformers, as ratios measured side by side.

    python benchmarks/speed.py DATA_FOLDER [--device cuda] [--jobs dpo e2e ...]

DATA_FOLDER holds pandalm_train.jsonl, e2e_train.jsonl, protoqa_train.jsonl and squad.jsonl. On the CPU the model is
SmolLM2-135M in float32. With `--device cuda` it is a random Llama of 1B parameters in bf16, and nothing is downloaded.
"""

import argparse
import contextlib
import copy
import ctypes
import gc
import json
import random
import re
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path

import datasets
import numpy as np
import torch
import transformers
from peft import LoraConfig, get_peft_model
from tokenizers import ByteLevelBPETokenizer
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from trl_coverage import CalDPOConfig, CalDPOTrainer, CoverageSFTConfig, CoverageSFTTrainer, sample
from trl_coverage.compat.dpo_trainer import with_reference
from trl_coverage.compat.swapping import swapped
from trl_coverage.prefixes.folding import fold

TEMPERATURES, SAMPLES, NEW_TOKENS = (0.7, 1.0, 1.3), 10, 16
CHAT = "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}{{ 'assistant:' * add_generation_prompt }}"


def lora():
    return LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")


class Bench:
    def __init__(self, options):
        self.options, self.on_gpu = options, options.device == "cuda"

    def sized(self, full, smallest):
        return smallest if self.options.smallest else full

    def rows(self, name):
        return [json.loads(line) for line in Path(self.options.data, f"{name}.jsonl").read_text("utf-8").splitlines()]

    def tokenizer(self, chat=False):
        if self.options.random_model:
            return self.own_tokenizer
        return transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M" + "-Instruct" * chat)

    @cached_property
    def own_tokenizer(self):
        core = ByteLevelBPETokenizer()
        texts = [
            str(row) for name in ("pandalm_train", "e2e_train", "protoqa_train", "squad") for row in self.rows(name)
        ]
        core.train_from_iterator(
            texts, vocab_size=self.sized(16_000, 512), special_tokens=["<end>"], show_progress=False
        )
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=core._tokenizer, eos_token="<end>", pad_token="<end>", chat_template=CHAT
        )

    @cached_property
    def model(self):
        if not self.options.random_model:
            return transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M", dtype=torch.float32)
        width, layers = self.options.random_model
        config = transformers.LlamaConfig(
            vocab_size=self.sized(49152, 512),
            hidden_size=width,
            intermediate_size=4 * width,
            num_hidden_layers=layers,
            num_attention_heads=32,
            num_key_value_heads=8,
            max_position_embeddings=8192,
            tie_word_embeddings=True,
            eos_token_id=0,
        )
        with torch.device(self.options.device):
            return transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16" if self.on_gpu else "float32")

    def trainer(self, kind, config, rows, chat=False, **settings):
        if config in (CalDPOConfig, CoverageSFTConfig):
            settings["share_prefixes"] = True
        with contextlib.redirect_stdout(sys.stderr):
            args = config(
                tempfile.mkdtemp(),
                use_cpu=not self.on_gpu,
                bf16=self.on_gpu,
                activation_checkpointing=False,
                max_steps=1,
                lr_scheduler_type="constant",
                save_strategy="no",
                disable_tqdm=True,
                **settings,
            )
            trainer = kind(
                copy.deepcopy(self.model),
                args=args,
                train_dataset=datasets.Dataset.from_list(rows),
                processing_class=self.tokenizer(chat),
                peft_config=lora(),
            )
            trainer.train()  # one step sets everything up; the timed ones then go on as in a run of three epochs
        trainer.is_in_train, trainer.state.num_train_epochs = True, 3
        return trainer

    def seconds(self, work):
        self.wait()
        start = time.perf_counter()
        work()
        self.wait()
        return time.perf_counter() - start

    def wait(self):
        if self.on_gpu:
            torch.cuda.synchronize()

    def peak_bytes(self, work):
        """The weights, plus the most that `work` adds to them. On the CPU this needs Linux."""
        weights = sum(parameter.nbytes for parameter in self.model.parameters())
        gc.collect()
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            work()
            return weights + torch.cuda.max_memory_allocated() - before

        def resident(kind):
            return 1024 * int(re.search(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = resident("VmRSS")
        work()
        return weights + resident("VmHWM") - before

    @cached_property
    def peak_rate(self):
        """Floating-point operations a second in a large matrix product."""
        size = self.sized(8192 if self.on_gpu else 2048, 64)
        square = torch.randn(size, size, device=self.options.device, dtype=self.model.dtype)
        return 2 * size**3 / min(self.seconds(lambda: square @ square) for _ in range(8))

    def operations(self, nodes, attended, predictions, passes):
        """What a prefix tree needs. Each pass, forward or back to the inputs, costs two operations per weight."""
        config = self.model.config
        body = sum(p.numel() for p in self.model.base_model.layers.parameters())
        attention = 2 * config.hidden_size * config.num_hidden_layers
        return 2 * passes * (body * nodes + attention * attended + config.hidden_size * config.vocab_size * predictions)

    def training_operations(self, batch, passes):
        labels = batch["labels"] if "labels" in batch else batch["input_ids"].where(batch["completion_mask"] > 0, -100)
        folded = fold(batch["input_ids"], labels, batch["attention_mask"], None)
        predictions = len(set(folded.head_nodes.tolist()))
        return self.operations(len(folded.tree.tokens), int((folded.tree.depths + 1).sum()), predictions, passes)

    def race(self, title, contenders, operations):
        """`contenders` maps a name to a list of (work, tokens). The first of each warms up, and gives the memory.

        They take turns in rotating order, so that a machine whose speed drifts slows all alike.
        """
        peaks = {name: self.peak_bytes(steps[0][0]) for name, steps in contenders.items()}
        names, times = list(contenders), {name: [] for name in contenders}
        for turn in range(1, len(contenders["ours"])):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                times[name].append(self.seconds(contenders[name][turn][0]))
        rates = {name: sum(tokens for _, tokens in contenders[name][1:]) / sum(times[name]) for name in names}
        each = np.divide(times["stock"], times["ours"])
        shares = [f"{operations() / sum(times[n]) / self.peak_rate:.0%}" for n in ("ours", "stock")]
        others = "; ".join(
            f"{name} {rates[name] / rates['stock']:.2f}x" for name in names if name not in ("ours", "stock")
        )
        speed = f"{rates['ours'] / rates['stock']:.2f}x ({each.min():.2f} to {each.max():.2f})"
        print(
            f"| {title} | {speed} | {peaks['ours'] / peaks['stock']:.2f} | {' | '.join(shares)} | {others} |",
            flush=True,
        )


def steps_of(trainer, batches, given_reference=False):
    def step(batch):
        with swapped(trainer, precompute_ref_logps=True) if given_reference else contextlib.nullcontext():
            trainer.training_step(trainer.model, dict(batch))
        trainer.optimizer.step()
        trainer.optimizer.zero_grad()

    def tokens(batch):
        if "attention_mask" in batch:
            return int(batch["attention_mask"].sum())
        return sum(int(row.nonzero().max()) + 1 for row in batch["labels"] != -100)  # packed, less the padding

    return [(lambda batch=batch: step(batch), tokens(batch)) for batch in batches]


def first_batches(trainer, count):
    return [batch for batch, _ in zip(trainer.get_train_dataloader(), range(count + 1), strict=False)]


def batches_by_length(trainer, count, length):
    """Batches from a perfect sort by length, spread evenly over it: the most that length grouping can give."""
    rows, size = sorted(trainer.train_dataset, key=length), trainer.args.per_device_train_batch_size
    starts = [0, *(int((turn + 0.5) / count * (len(rows) - size)) for turn in range(count))]
    return [trainer.data_collator(rows[start : start + size]) for start in starts]


def dpo(bench):
    rows, settings = bench.rows("pandalm_train"), {"chat": True, "max_length": 512, "per_device_train_batch_size": 4}
    stock = bench.trainer(DPOTrainer, DPOConfig, rows, **settings)
    ours, later = (bench.trainer(CalDPOTrainer, CalDPOConfig, rows, drift_steps=0, **settings) for _ in range(2))
    batches = first_batches(stock, bench.options.steps + 2)
    by_length = batches_by_length(
        stock,
        len(batches) - 1,
        lambda row: len(row["prompt_ids"]) + max(len(row["chosen_ids"]), len(row["rejected_ids"])),
    )
    precomputed = [with_reference(batch, torch.zeros(4, 2)) for batch in by_length]  # the values cost nothing
    for batch in batches:  # the first epoch, which leaves the references in memory
        later.prediction_step(later.model, batch, prediction_loss_only=True)
    contenders = {
        "stock": steps_of(stock, batches),
        "ours": steps_of(ours, batches),
        "sorted by length": steps_of(stock, by_length),
        "sorted and precomputed": steps_of(stock, precomputed, given_reference=True),
        "ours after the first epoch": steps_of(later, batches),
    }
    bench.race(
        "Cal-DPO, PandaLM", contenders, lambda: sum(bench.training_operations(batch, 3) for batch in batches[1:])
    )


def sft(bench, title, rows, size, count, peers=True, **ours_only):
    settings = {"per_device_train_batch_size": size, "max_length": 4096}
    stock = bench.trainer(SFTTrainer, SFTConfig, rows, **settings)
    ours = bench.trainer(CoverageSFTTrainer, CoverageSFTConfig, rows, loss_type="c_div", **settings, **ours_only)
    batches = first_batches(ours, count)
    contenders = {"stock": steps_of(stock, batches), "ours": steps_of(ours, batches)}
    if peers:
        by_length = batches_by_length(stock, count, lambda row: len(row["input_ids"]))
        per_batch = max(round(contenders["stock"][0][1] / 256), 1)
        packing = bench.trainer(
            SFTTrainer, SFTConfig, rows, packing=True, max_length=256, per_device_train_batch_size=per_batch
        )
        contenders |= {
            "sorted by length": steps_of(stock, by_length),
            "packed": steps_of(packing, first_batches(packing, count)),
        }
    bench.race(title, contenders, lambda: sum(bench.training_operations(batch, 2) for batch in batches[1:]))


def e2e(bench):
    sft(bench, "Coverage SFT, E2E shuffled", bench.rows("e2e_train"), 16, bench.options.steps)


def protoqa(bench):
    rows = bench.rows("protoqa_train")[:4000]
    sft(bench, "Coverage SFT, ProtoQA, `group_by_prompt`", rows, 20, 2 * bench.options.steps, group_by_prompt=True)


def unshared(bench, title, length, size, count):
    """The worst case: every token is supervised, nothing is padded, and only the first token is shared."""
    rng = random.Random(0)
    rows = [
        {"input_ids": [1, *rng.choices(range(2, bench.sized(16_000, 512)), k=length - 1)]}
        for _ in range(size * (count + 1))
    ]
    sft(bench, title, rows, size, count, peers=False)


def short(bench):
    unshared(bench, "Nothing to share, 4 x 256 tokens", 256, 4, bench.options.steps)


def long(bench):
    length = bench.sized(4096, 256)
    unshared(bench, f"Nothing to share, {length:,} tokens", length, 4 if bench.on_gpu else 1, bench.options.steps // 2)


def sampling(
    bench,
    title,
    prompts,
):
    per_turn = bench.sized(4, 1)
    model, tokenizer = get_peft_model(copy.deepcopy(bench.model), lora()).eval(), bench.tokenizer()
    settings = {"do_sample": True, "top_k": 0, "max_new_tokens": NEW_TOKENS, "pad_token_id": tokenizer.eos_token_id}
    drawn = {}

    def looped(some):
        for prompt in some:
            inputs = tokenizer(prompt, return_tensors="pt").to(model.device)
            for temperature in TEMPERATURES:
                model.generate(**inputs, temperature=temperature, num_return_sequences=SAMPLES, **settings)

    def continuous(some):
        ids = [each for each in tokenizer(some)["input_ids"] for _ in range(SAMPLES)]
        sizes = transformers.ContinuousBatchingConfig(num_blocks=512, page_size=16, max_batch_tokens=256)
        for temperature in TEMPERATURES:
            config = transformers.GenerationConfig(
                temperature=temperature, eos_token_id=tokenizer.eos_token_id, **settings
            )
            done = model.generate_batch(ids, config, None if bench.on_gpu else sizes, progress_bar=False)
            assert len(done) == len(ids) and all(each.generated_tokens for each in done.values())

    def ours(some):
        options = {"temperatures": TEMPERATURES, "num_samples": SAMPLES, "max_new_tokens": NEW_TOKENS}
        drawn[tuple(some)] = sample(model, tokenizer, some, **options)

    def operations(some):
        lengths = [len(ids) for ids in tokenizer(some)["input_ids"]]
        steps = {(s.prompt_index, *s.token_ids[:end]) for s in drawn[tuple(some)] for end in range(1, len(s.token_ids))}
        attended = sum(n * (n + 1) // 2 for n in lengths) + sum(lengths[each[0]] + len(each) - 1 for each in steps)
        return bench.operations(sum(lengths) + len(steps), attended, len(some) + len(steps), 1)

    prompts = random.Random(0).sample(sorted(set(prompts)), per_turn * (bench.options.steps // 2 + 1))
    turns = [prompts[start : start + per_turn] for start in range(0, len(prompts), per_turn)]
    ways = {"stock": looped, "ours": ours, "`generate_batch`": continuous}
    contenders = {
        name: [(lambda way=way, some=some: way(some), len(some)) for some in turns] for name, way in ways.items()
    }
    bench.race(title, contenders, lambda: sum(map(operations, turns[1:])))


def squad_sampling(bench):
    sampling(bench, "Sampling, SQuAD", [row["prompt"] for row in bench.rows("squad")])


def protoqa_sampling(bench):
    sampling(bench, "Sampling, ProtoQA", [row["prompt"] for row in bench.rows("protoqa_train")])


JOBS = {job.__name__: job for job in (dpo, e2e, protoqa, squad_sampling, protoqa_sampling, short, long)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--steps", type=int, help="timed steps per job, at least 2 (default: 4 on the CPU, 20 on CUDA)")
    parser.add_argument("--random_model", nargs=2, type=int, metavar=("WIDTH", "LAYERS"), help="(on CUDA: 2048 16)")
    parser.add_argument("--smallest", action="store_true", help="only check that the jobs run")
    options = parser.parse_args()
    if options.smallest:
        options.steps, options.random_model = 2, (64, 1)
    options.steps = options.steps or (20 if options.device == "cuda" else 4)
    options.random_model = options.random_model or ((2048, 16) if options.device == "cuda" else None)
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    bench = Bench(options)
    machine = torch.cuda.get_device_name() if bench.on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{machine}: {bench.peak_rate / 1e9:.0f} GFLOP/s in a large matrix product\n")
    print("| Job | Speed / stock (range) | Peak memory / stock | Our share of that rate | Stock's | Others / stock |")
    print("|---|---|---|---|---|---|", flush=True)
    for name in options.jobs:
        JOBS[name](bench)
