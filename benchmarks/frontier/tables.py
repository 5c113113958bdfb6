"""The studies' results as Markdown tables. Every interval is a 95% t interval over seeds, paired where it is a gain."""

from itertools import groupby

import numpy as np

from trl_coverage.core.intervals import t_interval

from .coverage import recall_at

MOST_HARM = 0.05  # nats a token that corrupt rows may cost a stable loss, beyond what they cost NLL
MOST_SPIKE = 5  # its largest gradient norm over the median one


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def with_interval(values, spec):
    return "{} [{}, {}]".format(*(format(each, spec) for each in t_interval(np.array(values))))


def described(settings):
    hidden = ("loss_type", "trunc_window", "embedding_model")
    shown = {key: value for key, value in settings.items() if key not in hidden and value is not None}
    short = {"learning_rate": "rate", "max_token_weight": "cap", "trunc_fraction": "fraction"}
    return ", ".join(f"{short.get(key, key.split('_')[-1])} {value:g}" for key, value in shown.items())


def coverage(result):
    """At the task's own precision; or else at NLL's at its best temperature, and two steps cooler."""
    nll, rows = result["methods"]["nll"], []
    levels = [
        [each["precision"][at] for each in nll["frontiers"]] for at in (nll["best_at"], max(nll["best_at"] - 2, 0))
    ]
    levels = [[result["precision"]] * len(nll["frontiers"])] if result["precision"] else levels

    def recalls(method, level):
        return 100 * np.array([recall_at(*each) for each in zip(method["frontiers"], level, strict=True)])

    for name, method in result["methods"].items():
        cells = []
        for level in levels:
            own, theirs = recalls(method, level), recalls(nll, level)
            if not own.all():
                cells += [f"not reached in {(own == 0).sum()} of {len(own)} seeds", ""]
            elif method is nll or not theirs.all():
                cells += [f"{own.mean():.1f}", ""]
            else:
                cells += [
                    f"{own.mean():.1f}",
                    f"{with_interval(own - theirs, '+.1f')}, {own.mean() / theirs.mean() - 1:+.0%}",
                ]
        stopped = " (stopped early)" * any("stopped" in each for each in method["logs"])
        best = 100 * np.mean([each["recall"][method["best_at"]] for each in method["frontiers"]])
        rows.append([f"`{name}`{stopped}", described(method["settings"]), *cells, f"{best:.1f}"])
    columns = [each for level in levels for each in (f"Recall at {np.mean(level):.1%} precision", "Gain")]
    yield table(["Loss", "Chosen settings", *columns, "Recall at its best T"], rows)
    if "ceilings" in result:
        yield _by_budget(result)
    if "cause" in result:
        yield table(
            ["Model", "KL from NLL", "Closest temperature", "KL left"],
            [[name, *(f"{value:.2f}" for value in each.values())] for name, each in result["cause"].items()],
        )
    yield table(
        ["Validation", "Settings", "Best recall", "Its precision"],
        [
            [
                each["method"],
                described(each["settings"]),
                *(f"{100 * each[key][np.argmax(each['recall'])]:.1f}" for key in ("recall", "precision")),
            ]
            for each in result["tuning"]
        ],
    )


def recall_by_budget(result, method):
    """[seeds, budgets] in percent, at the task's precision."""
    frontiers = result["methods"][method]["frontiers"]
    return 100 * np.array(
        [
            [recall_at(each | {"recall": row}, result["precision"]) for row in each["recall_by_budget"]]
            for each in frontiers
        ]
    )


def _by_budget(result):
    every = {name: recall_by_budget(result, name) for name in result["methods"]}
    means = {name: each.mean(axis=0) for name, each in every.items() if each.all()}
    means["ceiling"] = 100 * np.mean(result["ceilings"], axis=0)
    return table(["Samples", *result["budgets"]], [[name, *(f"{x:.1f}" for x in each)] for name, each in means.items()])


def stability(result):
    def nll(runs):
        return np.array([each.get("nll", np.inf) for each in runs])

    plain, start, rows = result["runs"][0], result["start"]["nll"], []
    for run in result["runs"]:
        clean, corrupt = nll(run["clean"]), nll(run["corrupt"])
        harm = corrupt[0] - clean[0] - (nll(plain["corrupt"])[0] - nll(plain["clean"])[0])
        spike = (
            max(max(each["grad_norms"]) / np.median(each["grad_norms"]) for each in run["corrupt"] if "nll" in each)
            if np.isfinite(corrupt).any()
            else np.nan
        )
        is_stable = np.isfinite([*clean, *corrupt]).all() and harm <= MOST_HARM and spike <= MOST_SPIKE
        figures = [
            f"{(each - start).mean():+.3f}" if np.isfinite(each).all() else "stopped" for each in (clean, corrupt)
        ]
        rows.append(
            [
                f"`{run['settings']['loss_type']}`",
                described(run["settings"]),
                *figures,
                f"{spike:.1f}",
                "yes" if is_stable else "no",
            ]
        )
    yield table(["Loss", "Settings", "Clean", "5% corrupt", "Largest gradient / median", "Stable"], rows)


def grouped(runs, *keys):
    """By settings, in order of first appearance."""

    def key(run):
        return tuple(run.get(each) for each in keys)

    order = list(dict.fromkeys(map(key, runs)))
    return {each: list(group) for each, group in groupby(sorted(runs, key=lambda run: order.index(key(run))), key)}


def human_pairs(result):
    """In bold, each loss's beta with the best validation accuracy. Below, each one less DPO at the same beta."""
    rows, gains, groups = [], [], grouped(result["runs"], "method", "beta")
    accuracy = {key: np.mean([run["validation"].get("accuracy", 0) for run in seeds]) for key, seeds in groups.items()}
    tests = {
        key: {name: np.array([run["test"][name] for run in seeds]) for name in seeds[0]["test"]}
        for key, seeds in groups.items()
    }
    for (method, beta), test in tests.items():
        variety = [
            f"{test['distinct_bigrams'].mean():.2f}",
            f"{test['entropy'].mean():.2f}",
            f"{test['length'].mean():.0f}",
        ]
        if beta is None:
            rows.append([method, *[""] * 6, *variety])
            continue
        is_best = max((key for key in groups if key[0] == method), key=accuracy.get) == (method, beta)
        rewards = [
            with_interval(test["chosen"], "+.1f"),
            f"{test['chosen_per_token'].mean():+.3f}",
            f"{test['chosen_below_zero'].mean():.0%}",
        ]
        alerts = sum(bool(run["alerted"]) for run in groups[method, beta])
        rows.append(
            [
                method,
                f"**{beta}**" if is_best else beta,
                *rewards,
                with_interval(100 * test["accuracy"], ".0f"),
                alerts,
                *variety,
            ]
        )
        if method != "DPO":
            specs = {"chosen": "+.1f", "accuracy": "+.1%", "distinct_bigrams": "+.2f"}
            gains.append(
                [
                    method,
                    beta,
                    *(with_interval(test[name] - tests["DPO", beta][name], spec) for name, spec in specs.items()),
                ]
            )
    header = ["Loss", "β", "Chosen log-ratio", "Per token", "Below zero", "Accuracy", "Alerts"]
    yield table([*header, "Distinct bigrams", "Entropy", "Length"], rows)
    yield table(["Less DPO", "β", "Chosen log-ratio", "Accuracy", "Distinct bigrams"], gains)


def calibration(pairs):
    """The slope and correlation of the implicit reward gap on the true one, and the mean implicit reward."""
    implicit, true = (np.array(pairs[key]) @ [1, -1] for key in ("implicit", "true"))
    product = implicit @ true  # through the origin, since a pair could as well be listed the other way round
    return product / (true @ true), product / np.sqrt((implicit @ implicit) * (true @ true)), np.mean(pairs["implicit"])


def known_reward(result):
    rows = []
    for (method, beta), seeds in grouped(result["runs"], "method", "beta").items():
        (slope, correlation, mean), seen = (
            np.array([calibration(run[part]) for run in seeds]).T for part in ("held_out", "train")
        )
        sampled = [with_interval([run[name] for run in seeds], ".1f") for name in ("reward", "kl")]
        rows.append(
            [
                method,
                f"{beta:g}",
                *sampled,
                with_interval(slope, ".2f"),
                f"{seen[0].mean():.2f}",
                f"{correlation.mean():.2f}",
                f"{mean.mean():+.2f}",
            ]
        )
    yield table(
        ["Loss", "β", "Reward", "KL", "Slope", "On training pairs", "Correlation", "Mean implicit reward"], rows
    )
