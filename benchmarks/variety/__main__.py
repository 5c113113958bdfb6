"""The evidence for `distinct` and `sound`, as the tables of docs/variety.md. Run it again to resume.

python -m benchmarks.variety DATA_FOLDER OUTPUT_FOLDER [--split validation]
"""

import argparse
import os

from benchmarks.frontier.jobs import Jobs
from benchmarks.frontier.size import SWITCH


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n".join(f"| {' | '.join(f'{x:.2f}' if isinstance(x, float) else str(x) for x in row)} |" for row in lines))
    print()


def study(jobs, data, split):
    from . import controls, ranking, settings  # they read the switch

    ranked, sound = {}, {}
    for task in settings.TASKS:
        common, files = {"data": data, "task": task, "split": split}, settings.samples_of(jobs, data, task, split)
        work = {f"{task}/{split}-{name}-scores": (ranking.score, common | {"samples": files[name]}) for name in files}
        work[f"{task}/{split}-soundness"] = controls.soundness, common
        *stages, sound[task] = jobs.run_all(work).values()
        ranked[task] = dict(zip(files, stages, strict=True))
    grouping = jobs.run(f"{split}-grouping", controls.grouping, data=data, split=split)

    found = {task: ranking.correlations([*stages.values()]) for task, stages in ranked.items()}
    names = ("distinct", *ranking.RIVALS)
    table(["Spearman with true recall", *found], [[name, *(each[name] for each in found.values())] for name in names])
    table(
        ["Task", "Model", "T without references", "its recall", "T with them", "its recall"],
        [
            [task, name, *stage["chosen"]["without"], *stage["chosen"]["with"]]
            for task, stages in ranked.items()
            for name, stage in stages.items()
        ],
    )
    kinds = next(iter(sound.values()))
    header = ["Answers", *(f"{task} {name}" for task in sound for name in ("sound", "distinct"))]
    table(header, [[kind, *(value for each in sound.values() for value in each[kind])] for kind in kinds])
    table(["Grouping", "Precision", "Recall", "F1"], [[name, *values] for name, values in grouping["pairs"].items()])
    print("E2E: a prompt's {:.1f} references count as {:.1f} meanings.".format(*grouping["e2e"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("output")
    parser.add_argument("--split", choices=["validation", "test"], default="test", help="Tune on validation only.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--smallest", action="store_true", help="Run every kind of job, and measure nothing.")
    options = parser.parse_args()
    os.environ.update({SWITCH: "1"} if options.smallest else {})
    pool = Jobs(options.output, options.workers)
    try:
        study(pool, options.data, options.split)
    finally:
        pool.close()
