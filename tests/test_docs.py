"""The manual's examples run, with a tiny model and toy files in the place of the reader's."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from datasets import Dataset
from transformers import AutoModelForCausalLM
from trl import DPOConfig, DPOTrainer

from tools import reference
from trl_coverage import SweepConfig
from trl_coverage.cli.main import COMMANDS, main
from trl_coverage.cli.study import read_study_recipe

from .support.data import ROOT, completions, pairs, write_jsonl
from .support.models import lora, make_tokenizer, save_trained_adapter
from .support.quiz import QUIZ
from .support.sweeps import sweep
from .support.training import dpo

PAGES = {str(path.relative_to(ROOT)): path for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}
WITH_ITS_OWN_TEST = "docs/tutorial.md"
# Set-up and benchmarks, which CI runs by other means or which take hours.
NOT_RUN = re.compile(r"pip install|make |vllm serve|wandb |\.ci/|python (-m )?benchmarks|trl-coverage (demo|check)")
SMALL = {
    "sft": "--max_steps 2 --nll_warmup_steps 0",
    "dpo": "--max_steps 2",
    "sweep": "--num_samples 2 --max_new_tokens 2 --num_blocks 0 --num_prompts 24",
    "compare": "--seeds 1 --max_steps 2 --nll_warmup_steps 0 "
    "--num_samples 2 --max_new_tokens 1 --temperatures 1 --variety false",
    "calibrate": "--num_samples 2 --max_new_tokens 1 --num_prompts 24 --clustering exact_match",
}


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


@pytest.fixture
def reader(tiny, monkeypatch):
    """The files and the variables that the examples take for granted."""
    monkeypatch.setattr("trl_coverage.core.intervals.RESAMPLES", 100)
    main(["recipes", "--copy", "bundled"])
    shutil.copytree("bundled", ".", dirs_exist_ok=True)
    for path in Path("recipes").rglob("*.yaml"):
        path.write_text(re.sub(r"HuggingFaceTB/\S+", "my_model", path.read_text()))
    shutil.copytree(tiny, "my_model")
    shutil.copy("recipes/small/cal_dpo.yaml", "RECIPE")
    rows = [row | {"prompt": f"{n % 3}?"} for n, row in enumerate(completions(8))]
    made = [{"prompt": f"{n}?", "temperature": t, "text": "ab"} for n in range(6) for t in (0.5, 1)]
    files = {
        "my_rows": rows,
        "pairs": pairs(4),
        "held_out_pairs": pairs(4, seed=1),
        "held_out": QUIZ,
        "questions": QUIZ,
        "prompts": [{"prompt": row["prompt"]} for row in QUIZ],
        "graded": [row | {"correct": True} for row in made],
    }
    for name, content in (files | {"rated": [row | {"rating": row["temperature"]} for row in made]}).items():
        write_jsonl(f"{name}.jsonl", content)
    Path("data").mkdir()
    for name in ("data/part-1", "poems-1", "poems-2"):
        write_jsonl(f"{name}.jsonl", rows)
    Path("news.csv").write_text("prompt,completion\nwhy?,so\n")
    preferences, vectors = Dataset.from_list(pairs(4)), np.random.default_rng(0).normal(size=(2, 10, 3))
    return {
        **{"model": "my_model", "tokenizer": make_tokenizer(), "lora": lora(), "prompts": ["a"], "texts": ["bc"]},
        **{"rows": Dataset.from_list(rows), "pairs": preferences, "held_out": preferences, "references": QUIZ[:2]},
        "dpo_config": DPOConfig("dpo", use_cpu=True, bf16=False, max_steps=1),
        **{"logits": torch.randn(3, 9), "reference_vectors": vectors[0], "generated_vectors": vectors[1]},
    }


def run_line(line):
    words = shlex.split(line, comments=True)
    start = next(at for at, word in enumerate(words) if word in COMMANDS)
    for flag in ("--config_file", "--deepspeed"):  # launching itself is in test_distributed.py
        if flag in words:
            assert Path(words[words.index(flag) + 1]).is_file()
    words = [word.replace("prompts.jsonl", "held_out.jsonl") if "--search" in words else word for word in words]
    command, *flags = words[start : words.index("--deepspeed") if "--deepspeed" in words else None]
    if "--server_url" in flags:  # test_server.py starts one
        read_study_recipe(command, SweepConfig, flags)
        return
    if command == "report":
        shutil.copytree(flags[0], flags[1], dirs_exist_ok=True)
    if "--search" in flags or "--blends" in flags:  # a random model needs a floor to be recommended anything
        flags += ["--temperatures", "1", "--min_precision", "0.001", "--variety", "false"]
    if command == "recipes":
        flags = [flag.replace(".", "copied") for flag in flags]
    if command in SMALL and "--samples_file" not in flags:
        flags += [*SMALL[command].split(), "--overwrite_output_dir"]
    if "--search" in flags:
        flags += ["--num_samples", "16", "--max_new_tokens", "1"]
    assert main([command, *flags]) == 0, line


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != WITH_ITS_OWN_TEST and blocks(page, "python", "sh", "yaml", "json")]
)
def test_the_examples_run(reader, page, wandb_folder):
    text = PAGES[page].read_text()
    read = set(re.findall(r"(?:model_name_or_path |from_pretrained\(\")(runs/\w+)", text))
    for name in read - set(re.findall(r"trl-coverage (?:sft|dpo) .*--output_dir (runs/\w+)", text)):
        save_trained_adapter("my_model", name)
    if "trainer.add_callback" in text:
        reader["trainer"] = dpo("my_model", pairs(4), trainer=DPOTrainer, config=DPOConfig)
    for language, code in blocks(page, "python", "sh", "yaml", "json"):
        if language == "python":
            loaded = {"model": AutoModelForCausalLM.from_pretrained("my_model")} if "tokenizer, " in code else {}
            exec(code.replace("CalibrationConfig(", 'CalibrationConfig(clustering="exact_match", '), reader | loaded)
            if "trainer.add_callback" in code:
                reader["trainer"].train()
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if not NOT_RUN.match(line):
                    run_line(line)
        elif language == "yaml":
            keys = {"model_name_or_path": "my_model", "train_file": "my_rows.jsonl", "max_steps": 1, "output_dir": "y"}
            unset = {key: value for key, value in keys.items() if key not in yaml.safe_load(code)}
            Path("example.yaml").write_text(yaml.safe_dump(unset) + code)
            if "variants" in code:
                run_line("compare --config example.yaml --eval_file held_out.jsonl --output_dir variants --dry_run")
            else:
                assert main(["sft", "--config", "example.yaml", "--coverage_eval", str("coverage_eval" in code)]) == 0
        elif "temperature" in (row := json.loads(code)):
            rows = write_jsonl("example.jsonl", [row] * 10)
            sweep(samples_file=rows, output_dir="j", model_name_or_path=None if "correct" in row else "my_model")
        else:
            sweep(
                model_name_or_path="my_model",
                eval_file=write_jsonl("example.jsonl", [row]),
                num_samples=1,
                max_new_tokens=1,
                output_dir="j",
            )


@pytest.mark.parametrize("page", PAGES)
def test_links_and_named_files_exist(page):
    text = PAGES[page].read_text()
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", text)):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    named = re.findall(r"\b(?:benchmarks|recipes|accelerate_configs|tests|trl_coverage)/[\w/]+\.\w+", text)
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_index_lists_every_page():
    index = PAGES["docs/index.md"].read_text()
    assert [name for name in PAGES if f"({name.removeprefix('docs/')})" not in index] == ["README.md", "docs/index.md"]


def test_the_source_names_pages_that_exist():
    files = (
        path for folder in ("trl_coverage", "benchmarks", "recipes") for path in (ROOT / folder).rglob("*.[py][ya]*")
    )
    named = {
        name for path in files if path.suffix != ".pyc" for name in re.findall(r"docs/[\w/-]+\.md", path.read_text())
    }
    assert named and named <= PAGES.keys()


def test_what_is_generated_is_up_to_date():
    stale = [path for path, text in reference.generated().items() if (ROOT / path).read_text("utf-8") != text]
    assert stale == [], "run `make reference`"
