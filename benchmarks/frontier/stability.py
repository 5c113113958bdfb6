"""Whether a loss trains on long completions of which 5% are corrupt: half of those random tokens, half shuffled ones.

Recall losses flatten a model on purpose, so it is judged by its held-out NLL at the temperature that suits it best.
"""

import random

import torch
import transformers
from scipy.optimize import minimize_scalar

from trl_coverage.errors import TrainingError

from .size import sized
from .small_model import MODEL, save_small_model
from .training import load, read_rows, series, sft_trainer, write_rows

ROWS, SHORTEST, CORRUPT, PROMPT = (
    sized({"train": 200, "test": 16}, {"train": 12, "test": 2}),
    sized(200, 8),
    0.05,
    "Some facts:",
)
RUNS = {"clean": (0, [0]), "corrupt": (CORRUPT, [0, 1])}  # the share of corrupt rows, and the seeds
TRAINING = {"per_device_train_batch_size": 4, "learning_rate": 1e-4, "warmup_steps": 5, "num_train_epochs": 1}
SETTINGS = [
    {"loss_type": "nll"},
    *(
        {"loss_type": "c_div", "c_div_alpha": alpha, "max_token_weight": cap}
        for alpha in (1.2, 1.5)
        for cap in (None, 10, 3)
    ),
    *({"loss_type": "truncr", "trunc_fraction": share} for share in (0.25, 0.5)),
    {"loss_type": "gem", "gem_beta": 0.7},
    {"loss_type": "branch_gem", "branch_beta": 0.5},
    *({"loss_type": "lambda_pr", "pr_lambda": 0.9, "pr_gamma": gamma} for gamma in (0.1, 0.01)),
    {"loss_type": "trunc", "trunc_fraction": 0.25},
    {"loss_type": "tailr", "tailr_gamma": 0.1},
    {"loss_type": "gold"},
    {"loss_type": "dft"},
][: sized(None, 2)]


def prepare(folder, data, sizes):
    """A completion is answers to different questions of QA-Feedback, joined until they are long enough."""
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(MODEL), [PROMPT]
    for part, size in sizes.items():
        answers = sorted({row["chosen"] for row in read_rows(f"{data}/qa_feedback_{part}.jsonl")})
        completions = [""]
        for answer in random.Random(0).sample(answers, len(answers)):
            if len(tokenizer.tokenize(completions[-1])) >= SHORTEST:
                completions.append("")
            completions[-1] += answer
        assert len(completions) > size
        write_rows(folder / f"{part}.jsonl", [{"prompt": PROMPT, "completion": each} for each in completions[:size]])
        texts += completions[:size]
    vocabulary = save_small_model(folder, texts)
    return {"vocabulary": vocabulary, "start": _best_nll(*load(folder / "model"), read_rows(folder / "test.jsonl"))}


def train(folder, files, corrupt, seed, **settings):
    tokenizer, rng = transformers.AutoTokenizer.from_pretrained(f"{files}/model"), random.Random(seed)
    prompt, end = tokenizer(PROMPT)["input_ids"], [tokenizer.eos_token_id]
    completions = tokenizer([row["completion"] for row in read_rows(f"{files}/train.jsonl")])["input_ids"]
    for turn, each in enumerate(rng.sample(completions, round(corrupt * len(completions)))):
        each[:] = rng.sample(each if turn % 2 else range(1, len(tokenizer)), len(each))
    rows = [{"input_ids": prompt + each + end, "labels": [-100] * len(prompt) + each + end} for each in completions]
    trainer = sft_trainer(folder, f"{files}/model", rows, seed=seed, logging_steps=1, **settings)
    try:
        trainer.train()
    except TrainingError as error:
        return {"stopped": str(error)}
    norms = [norm for _, norm in series(trainer, "grad_norm")["grad_norm"]]
    return _best_nll(trainer.model.eval(), tokenizer, read_rows(f"{files}/test.jsonl")) | {"grad_norms": norms}


@torch.no_grad()
def _completion_logits(model, tokenizer, rows):
    """[N, V] for all completion tokens, and those tokens [N]."""
    parts, labels = [], []
    for row in rows:
        prompt, completion = tokenizer([row["prompt"], row["completion"]])["input_ids"]
        tokens = torch.tensor([prompt + completion[:-1]], device=model.device)
        parts.append(model(input_ids=tokens, logits_to_keep=len(completion)).logits[0])
        labels += completion
    return torch.cat(parts), torch.tensor(labels, device=model.device)


def _best_nll(model, tokenizer, rows):
    logits, labels = _completion_logits(model, tokenizer, rows)
    best = minimize_scalar(
        lambda t: torch.nn.functional.cross_entropy(logits / t, labels).item(), bounds=(0.2, 5), options={"xatol": 0.01}
    )
    return {"nll": best.fun, "temperature": best.x}


def study(jobs, data):
    start = jobs.run("stability/data", prepare, data=str(data), sizes=ROWS)
    shared = TRAINING | {"files": jobs.path("stability/data")}

    def name(settings, kind, seed):
        return f"stability/{'-'.join(map(str, settings.values()))}-{kind}-{seed}"

    results = jobs.run_all(
        {
            name(settings, kind, seed): (train, shared | settings | {"corrupt": share, "seed": seed})
            for kind, (share, seeds) in reversed(RUNS.items())
            for seed in seeds
            for settings in SETTINGS
        }
    )
    runs = [
        {"settings": each}
        | {kind: [results[name(each, kind, seed)] for seed in seeds] for kind, (_, seeds) in RUNS.items()}
        for each in SETTINGS
    ]
    return start | {"runs": runs}
