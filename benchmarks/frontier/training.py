"""What the studies share: rows, and short runs of the two trainers."""

import json
from pathlib import Path

import datasets
import torch
import transformers
from peft import LoraConfig

import trl_coverage

PLAIN = {
    "bf16": False,
    "activation_checkpointing": False,
    "model_init_kwargs": {"dtype": "float32"},
    "save_strategy": "no",
    "logging_steps": 10,
    "disable_tqdm": True,
    "report_to": "none",
}
datasets.disable_progress_bars()
transformers.logging.disable_progress_bar()


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")


def device():
    return "cuda" if torch.cuda.is_available() else "cpu"


def load(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    return model.to(device()).eval(), transformers.AutoTokenizer.from_pretrained(name)


def sft_trainer(folder, model, rows, kind=None, **settings):
    return _trainer(
        kind or trl_coverage.CoverageSFTTrainer, trl_coverage.CoverageSFTConfig, folder, model, rows, settings
    )


def dpo_trainer(folder, model, rows, **settings):
    return _trainer(trl_coverage.CalDPOTrainer, trl_coverage.CalDPOConfig, folder, model, rows, settings)


def _trainer(kind, config, folder, model, rows, settings):
    rank, held_out = settings.pop("lora_r", None), settings.pop("held_out", None)
    args = config(str(folder), **PLAIN | settings)
    transformers.set_seed(args.seed)  # the adapter is drawn before the trainer seeds anything
    return kind(
        model,
        args=args,
        train_dataset=datasets.Dataset.from_list(rows),
        eval_dataset=held_out and datasets.Dataset.from_list(held_out),
        peft_config=rank
        and LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear"),
    )


def series(trainer, *keys):
    """Each logged key, as a list of [step, value]."""
    history = trainer.state.log_history
    return {key: [[entry["step"], entry[key]] for entry in history if key in entry] for key in keys}


@torch.no_grad()
def log_likelihoods(model, prompts, completions, batch_size=16):
    """Of token ids, by a plain padded pass that shares nothing with the trainers."""
    order, sums = sorted(range(len(prompts)), key=lambda at: len(prompts[at]) + len(completions[at])), {}
    for start in range(0, len(order), batch_size):
        some = order[start : start + batch_size]
        rows = [torch.tensor(prompts[at] + completions[at]) for at in some]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(model.device)
        scores = model(input_ids=tokens[:, :-1]).logits.log_softmax(dim=2).gather(2, tokens[:, 1:, None])[:, :, 0].cpu()
        for at, row, each in zip(some, rows, scores, strict=True):
            sums[at] = each[len(prompts[at]) - 1 : len(row) - 1].sum().item()
    return [sums[at] for at in range(len(prompts))]
