"""What a study's command prints after its report."""

import json
from pathlib import Path

from tests.support.commands import run
from tests.support.data import write_jsonl


def test_a_sweep_ends_with_how_to_serve_its_choice(capsys):
    rows = [
        {"prompt": f"{n}?", "temperature": t, "text": str(at), "correct": t == 0.5}
        for n in range(20)
        for t in (0.5, 1)
        for at in range(4)
    ]
    run("sweep", samples_file=write_jsonl("rows.jsonl", rows), output_dir="out", num_samples=4)
    serving = json.loads(Path("out/sweep.json").read_text())["vllm"]
    assert "0.5" in serving and capsys.readouterr().out.endswith(f"in vLLM:\n  {serving}\n")
