"""The evidence for `distinct` and `sound`, as the tables of docs/explanation/variety.md. Run it again to resume.

python -m benchmarks.variety DATA_FOLDER OUTPUT_FOLDER [--split validation]
"""

from benchmarks.frontier.jobs import command_line, print_table


def study(jobs, options):
    from . import controls, ranking, settings  # they read the switch

    data, split, ranked, sound = options.data, options.split, {}, {}
    for task in settings.TASKS:
        common, files = {"data": data, "task": task, "split": split}, settings.samples_of(jobs, data, task, split)
        work = {f"{task}/{split}-{name}-scores": (ranking.score, common | {"samples": files[name]}) for name in files}
        work[f"{task}/{split}-soundness"] = controls.soundness, common
        *stages, sound[task] = jobs.run_all(work).values()
        ranked[task] = dict(zip(files, stages, strict=True))
    grouping = jobs.run(f"{split}-grouping", controls.grouping, data=data, split=split)

    found = {task: ranking.correlations([*stages.values()]) for task, stages in ranked.items()}
    names = ("distinct", *ranking.RIVALS)
    print_table(
        ["Spearman with true recall", *found], [[name, *(each[name] for each in found.values())] for name in names]
    )
    print_table(
        ["Task", "Model", "T without references", "its recall", "T with them", "its recall"],
        [
            [task, name, *stage["chosen"]["without"], *stage["chosen"]["with"]]
            for task, stages in ranked.items()
            for name, stage in stages.items()
        ],
    )
    kinds = next(iter(sound.values()))
    header = ["Answers", *(f"{task} {name}" for task in sound for name in ("sound", "distinct"))]
    print_table(header, [[kind, *(value for each in sound.values() for value in each[kind])] for kind in kinds])
    print_table(
        ["Grouping", "Precision", "Recall", "F1"], [[name, *values] for name, values in grouping["pairs"].items()]
    )
    print("E2E: a prompt's {:.1f} references count as {:.1f} meanings.".format(*grouping["e2e"]))


if __name__ == "__main__":
    splits = {"choices": ["validation", "test"], "default": "test", "help": "Tune on validation only."}
    command_line(study, __doc__, split=splits)
