"""Running a sweep, and reading what it wrote."""

import json
from pathlib import Path

from trl_coverage.cli.main import main
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.run import run_sweep

from .commands import write_recipe

QUESTIONS = [{"prompt": f"{number}?", "answers": list("abcdefgh")} for number in range(24)]


def result(folder="out"):
    return json.loads(Path(folder, "sweep.json").read_text())


def values(name, folder="out"):
    return [point["figures"][name]["value"] for point in result(folder)["points"]]


def stored(folder="out"):
    lines = [
        json.loads(line) for path in Path(folder).glob("samples*.jsonl") for line in path.read_text().splitlines()[1:]
    ]
    return sorted((each["prompt_id"], each["temperature"], each["sample_index"], each["token_ids"]) for each in lines)


def fails(capsys, **keys):
    assert main(["sweep", "--config", write_recipe("recipe.yaml", **keys)]) == 2
    return capsys.readouterr().err


def sweep(**keys):
    """Without the report, which takes a second to draw, and without variety unless a key of it is given."""
    asks = keys.keys() & {"variety", "meaning_model"}
    return run_sweep(SweepConfig(**keys, **({} if asks else {"variety": False})))


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def graded(verdict, prompts=40, samples=4):
    return [
        {"prompt": f"p{p}", "temperature": t, "text": f"s{n}", "correct": verdict(f"p{p}", t, n)}
        for p in range(prompts)
        for t in (0.2, 1)
        for n in range(samples)
    ]
