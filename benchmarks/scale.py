"""Time and memory of whole commands at a usual size, and at ten times that. A tiny model leaves our own work in view.

python benchmarks/scale.py [--jobs NAME ...] [--smallest]
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

SAMPLING = ["--model_name_or_path", "model", "--max_new_tokens", "2", "--batch_size", "512"]
GRID = ["--temperatures", "0.5", "1", "1.5"]


def written(rows) -> str:
    with open("rows.jsonl", "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return "rows.jsonl"


def questions(count: int) -> str:
    return written({"prompt": f"{n}=", "completion": str(n % 10), "answers": list("01234")} for n in range(count))


def training_rows(size: int) -> list[str]:
    rows = written({"prompt": f"{n // 4}=", "completion": str(n % 97)} for n in range(size))
    return [
        "sft",
        "--model_name_or_path",
        "model",
        "--train_file",
        rows,
        "--max_steps",
        "1",
        "--loss_type",
        "branch_gem",
    ]


def samples_file(size: int) -> list[str]:
    rows = (
        {"prompt": f"p{n // 50}", "temperature": n % 5, "text": "x" * 200, "correct": n % 7 < 3} for n in range(size)
    )
    return ["sweep", "--variety", "false", "--samples_file", written(rows)]


def references(size: int, scoring: str) -> list[str]:
    rows = written({"prompt": f"{p}=", "completion": str(7 * n + p)} for p in range(40) for n in range(size))
    return ["sweep", "--variety", "false", *SAMPLING, *GRID, "--eval_file", rows, "--scoring", scoring]


IMPORTS = ["sentence_transformers", *(f"trl_coverage.cli.{name}" for name in ("calibrate", "main", "sft", "sweep"))]
JOBS = {  # each with its usual and its smallest size
    "training rows": ((20_000, 8), training_rows),
    "prompts": (
        (300, 4),
        lambda size: ["sweep", "--variety", "false", *SAMPLING, *GRID, "--eval_file", questions(size)],
    ),
    "samples a prompt": (
        (100, 2),
        lambda n: [
            "sweep",
            "--variety",
            "false",
            *SAMPLING,
            *GRID,
            "--eval_file",
            questions(40),
            "--num_samples",
            str(n),
        ],
    ),
    "rows of a samples file": ((30_000, 200), samples_file),
    "reference answers a prompt": ((50, 2), lambda size: references(size, "answers")),
    "reference texts a prompt": ((10, 2), lambda size: references(size, "texts")),
    "questions to calibrate": (
        (500, 24),
        lambda size: ["calibrate", *SAMPLING, "--eval_file", questions(size), "--clustering", "exact_match"],
    ),
}


def save_model() -> None:
    import transformers

    vocabulary = {token: at for at, token in enumerate(["<|endoftext|>", *"0123456789="])}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained("model")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=len(vocabulary), bos_token_id=0, eos_token_id=0, **sizes)
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained("model")


def measure(job: str, size: int) -> tuple[float, float]:
    """In a fresh process: seconds, and the peak resident megabytes above those of the imports."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), open(os.devnull, "w") as quiet:
        import datasets

        from trl_coverage.cli import main

        datasets.config.HF_DATASETS_CACHE = Path(folder, "cache")
        save_model()
        command = [*JOBS[job][1](size), "--output_dir", "out"]
        before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
            status = main.main(command)
        if status or not any(Path("out").iterdir()):
            raise RuntimeError(f"{command} failed")
        return time.perf_counter() - began, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--smallest", action="store_true", help="only check that the jobs run")
    options, processes = parser.parse_args(), multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(IMPORTS)
    print("| What grows | From, to | Seconds | Ratio | Added memory (MB) |\n|---|---|---|---|---|")
    for name in options.jobs:
        usual = JOBS[name][0][options.smallest]
        larger = usual if options.smallest else 10 * usual
        with processes.Pool(1, maxtasksperchild=1) as pool:
            (short, small), (long, large) = (pool.apply(measure, (name, size)) for size in (usual, larger))
        cells = [name, f"{usual:,}, {larger:,}", f"{short:.1f}, {long:.1f}", f"{long / short:.1f}"]
        print(f"| {' | '.join(cells)} | {small:.0f}, {large:.0f} |", flush=True)
