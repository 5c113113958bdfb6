"""Every benchmark script runs at its smallest size, on made-up data and tiny models."""

import random
import runpy
import sys
from pathlib import Path

import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerFast

from tests.support.commands import python
from tests.support.data import ROOT, as_chat, pairs, write_jsonl
from tests.support.models import CHAT_TEMPLATE, make_model

SCRIPTS = sorted(
    path.stem if path.parent.name == "benchmarks" else path.parent.name
    for path in [*ROOT.glob("benchmarks/[!_]*.py"), *ROOT.glob("benchmarks/*/__main__.py")]
)
# For each script: its command lines, each with words that its last figures are printed with.
RUNS = {
    "advice": {"--trials 2": "|"},
    "cure": {"data cure --smallest --workers 1": "of searches recommend a lever"},
    "frontier": {"data . --smallest --workers 1": "results.md"},
    "graders": {"data": "| test |"},
    "intervals": {"--trials 2": "|"},
    "junk": {"data --num_prompts 10": "| Answers to other prompts |"},
    "overhead": {
        "sft data/e2e_train.jsonl --steps 2 --losses truncr": "truncr",
        "drift data/pandalm_train.jsonl --steps 2": "pairs add",
        "sampling data/squad.jsonl --steps 1 --tokens 2": "entropy adds",
    },
    "scale": {"--smallest": "| questions to calibrate |"},
    "speed": {
        "data --smallest --jobs dpo sft unshared sampling": "| Nothing to share, 2 x 32 tokens |",
        "data --smallest --jobs commands": "| `export` of an adapter |",
    },
    "variety": {"data variety --smallest --workers 1": "E2E: a prompt's"},
}
START_WORKERS = {"cure", "frontier", "scale", "speed", "variety"}  # which must be able to import the script
# In the working directory, a folder of that name stands in for a model of the Hub.
LANGUAGE_MODELS = [
    *("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    *("EleutherAI/pythia-14m", "distilbert/distilgpt2"),
]
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def save_models(folder):
    """The language model mostly writes a few letters and full stops, and soon ends."""
    core = ByteLevelBPETokenizer()
    core.train_from_iterator(["the cat sat"], vocab_size=270, min_frequency=1, special_tokens=["<eos>"])
    special = {"eos_token": "<eos>", "pad_token": "<eos>", "chat_template": CHAT_TEMPLATE}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core._tokenizer, **special)
    model = make_model("gpt_neox", vocab_size=len(tokenizer), num_hidden_layers=1, pad_token_id=0)
    with torch.no_grad():
        model.gpt_neox.final_layer_norm.weight[0], model.gpt_neox.final_layer_norm.bias[0] = 0, 1
        model.get_output_embeddings().weight.mul_(0.2)[tokenizer("abc.<eos>")["input_ids"], 0] = 9
    model.config.id2label, model.config.label2id = {0: "NEGATIVE", 1: "POSITIVE"}, {"NEGATIVE": 0, "POSITIVE": 1}
    classifier = AutoModelForSequenceClassification.from_config(model.config)
    for name, each in {**dict.fromkeys(LANGUAGE_MODELS, model), CLASSIFIER: classifier}.items():
        each.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)


def save_data(folder):
    rng, questions = random.Random(0), [f"Question: what is {n}?\nAnswer:" for n in range(16)]
    clusters = [{"count": 3, "answers": ["b"]}, {"count": 1, "answers": ["c", "cc"]}]
    words = ["red", "blue", "green", "small", "large", "old", "new", "cat", "dog", "house", "tree", "road"]
    worded = [
        {"prompt": each, "completion": " ".join(rng.sample(words, 3))} for each in questions[:10] for _ in range(88)
    ]
    numbered = [row | {"prompt": f"{n}?"} for n, row in enumerate(pairs(4))]
    reviews = [{"prompt": "Review:", "chosen": f" a b {each} c", "rejected": f" a b {each} d"} for each in words[:4]]
    files = {
        "e2e_train": worded[::12],
        "e2e_test": [row for at, row in enumerate(worded) if at % 88 < 8],
        "noveltybench_curated": [{"prompt": [{"role": "user", "content": each}]} for each in questions],
        "nq_open": [{"prompt": f"what is {n}?", "answers": ["b"]} for n in range(60)],
        "squad": [{"prompt": each} for each in questions[:4]],
        "protoqa_train": [
            {"prompt": each, "completion": f" {answer}"} for each in questions for answer in "abcbbc" * 2
        ],
        "protoqa_train_clusters": [{"prompt": each, "clusters": clusters} for each in questions[:12]],
        "protoqa_test_clusters": [{"prompt": each, "clusters": clusters} for each in questions[12:]],
        "pandalm_train": list(map(as_chat, pairs(20))),
        "pandalm_test": list(map(as_chat, pairs(4, seed=1))),
        "qa_feedback_train": pairs(120),
        "qa_feedback_test": pairs(30, seed=1),
        **dict.fromkeys(["comve_validation", "comve_test"], worded),
        **{f"comve_pairs_{part}": numbered for part in ("train", "validation", "test")},
        **{f"imdb_edits_{part}": reviews for part in ("train", "validation", "test")},
        "comve_train": [{"prompt": each, "completion": " abc."} for each in questions[10:]],
        "protoqa_test": [*worded, *({"prompt": each, "completion": a} for each in questions[12:] for a in "bcb")],
        "nq301_judgments": [
            {"prompt": each, "answers": ["b"], "candidate": rng.choice("bc"), "human_correct": verdict}
            for each in questions
            for verdict in (True, False)
        ],
    }
    folder.mkdir()
    for name, rows in files.items():
        write_jsonl(folder / f"{name}.jsonl", rows)


@pytest.fixture(scope="module")
def workbench(tmp_path_factory, minilm, nli):
    folder = tmp_path_factory.mktemp("benchmarks")
    save_models(folder)
    (folder / "cross-encoder").mkdir()
    (folder / "cross-encoder/nli-deberta-v3-xsmall").symlink_to(nli)
    save_data(folder / "data")
    return folder


def test_every_script_is_run():
    assert sorted(RUNS) == SCRIPTS


@pytest.mark.parametrize(("script", "words"), [(script, words) for script, each in RUNS.items() for words in each])
def test_it_runs(workbench, monkeypatch, capsys, script, words):
    monkeypatch.chdir(workbench)
    if script in START_WORKERS:
        printed = python("-m", f"benchmarks.{script}", *words.split(), timeout=900)
    else:
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        monkeypatch.setattr(sys, "argv", [script, *words.split()])
        runpy.run_path(str(Path(ROOT, "benchmarks", f"{script}.py")), run_name="__main__")
        printed = capsys.readouterr().out
    assert RUNS[script][words] in printed
