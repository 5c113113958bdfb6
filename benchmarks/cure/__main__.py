"""The evidence for the search, as the tables of docs/explanation/search.md. Run it again to resume.

python -m benchmarks.cure DATA_FOLDER OUTPUT_FOLDER
"""

from benchmarks.frontier.jobs import command_line, print_table


def study(jobs, options):
    from trl_coverage.studies.sweep.analyses.search.result import Search

    from . import grid, models, replay, searches  # they read the switch

    runs = models.trained(jobs, options.data)
    found = jobs.run_all(searches.search_jobs(runs, options.data))
    header = [
        "Run",
        "Recommended",
        "Best temperature",
        "Gain",
        "At matched precision",
        "Stratified adds",
        "Samples",
        "Time",
    ]
    rows = [
        [name.removesuffix("/search"), *cells(Search(**each["search"])), each["time"]] for name, each in found.items()
    ]
    print_table(header, rows)

    for recipe in models.RECIPES:
        print(f"{recipe}: {searches.over_seeds([found[f'{recipe}/{seed}/search']['search'] for seed in models.SEEDS])}")

    name = f"protoqa/{models.SEEDS[len(models.SEEDS) // 2]}"
    work = grid.grid_jobs(runs[name], name, options.data)
    recalls, false_gains = replay.replay(grid.variants_of(runs[name]), [*jobs.run_all(work).values()])
    print_table(["Chosen by", "Held-out recall"], [[how, 100 * recall] for how, recall in recalls.items()])
    print(f"With nothing to gain, {false_gains:.0%} of searches recommend a lever.")


def cells(search):
    from trl_coverage.report.text import figure

    wide, winner, stratified = "distinct" if search.by_variety else "recall", search.winner, search.stratified
    gains = (winner and winner.change[wide], search.matched, stratified and stratified.change[wide])
    plain = figure(wide, search.best_temperature.figures[wide])
    return [
        winner.settings.label if winner else "no lever",
        plain,
        *(figure(wide, each, "+") for each in gains),
        search.cost,
    ]


if __name__ == "__main__":
    command_line(study, __doc__)
