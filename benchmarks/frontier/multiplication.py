"""The demo's task, where the test asks for what training under-represents. Every run goes on from one NLL model."""

from trl_coverage.demo.task import PROMPT, Multiplication

from .runs import compare_all, train
from .size import sized
from .training import write_rows

SEED, ROWS = 0, sized(30_000, 64)
START = {"max_steps": sized(900, 2), "learning_rate": 3e-3, "lr_scheduler_type": "constant", "save_strategy": "no"}


def prepare(folder):
    task = Multiplication()
    equations = task.draw(ROWS, SEED)
    for name, texts in {"train": equations, "distinct": dict.fromkeys(equations)}.items():
        write_rows(folder / f"{name}.jsonl", [{"prompt": PROMPT, "completion": each} for each in texts])
    write_rows(folder / "references.jsonl", [task.references()])
    for part in (task.model(SEED), task.tokenizer()):
        part.save_pretrained(folder / "random")
    train(folder, "sft", "multiplication", model_name_or_path=folder / "random", seed=SEED, **START)


def study(jobs, _):
    jobs.run("start/multiplication", prepare)
    return {"compared": compare_all(jobs, "multiplication")}
