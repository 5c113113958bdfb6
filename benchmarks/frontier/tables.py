"""The studies' results as Markdown tables. Intervals are 95%: `compare`'s own, or else t intervals over seeds."""

from itertools import groupby

import numpy as np

from trl_coverage.core.drift import DRIFT_THRESHOLD
from trl_coverage.core.intervals import t_interval

MOST_HARM = 0.05  # nats a token that corrupt rows may cost a stable loss, beyond what they cost NLL
MOST_SPIKE = 5  # its largest gradient norm over the median one
# Generations are harmed where `sound` falls by this much, or `distinct` by this share of the start's.
LOST_SOUND, LOST_DISTINCT = 0.15, 1 / 3


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def with_interval(values, spec):
    return "{} [{}, {}]".format(*(format(each, spec) for each in t_interval(np.array(values))))


def with_range(values, spec):
    if len(values) < 2:
        return "".join(format(each, spec) for each in values)
    return "{} ({} to {})".format(*(format(of(values), spec) for of in (np.mean, min, max)))


def described(settings):
    shown = {key: value for key, value in settings.items() if key != "loss_type" and value is not None}
    short = {"learning_rate": "rate", "max_token_weight": "cap", "trunc_fraction": "fraction"}
    return ", ".join(f"{short.get(key, key.split('_')[-1])} {value:g}" for key, value in shown.items())


def compared(result):
    """Each variant against the first, and then what stratified sampling adds to each one's recommendation."""
    verdicts, stratified = [], []
    for recipe, found in result["compared"].items():
        scale, wide = (1, "distinct") if found["by_variety"] else (100, "recall")
        for each in found["differences"]:
            gain = [scale * (each["difference"] or {}).get(key, np.nan) for key in ("value", "low", "high")]
            amounts = [f"{scale * each[key]:.1f}" for key in ("first", "own")]
            shown = "{:+.1f} [{:+.1f}, {:+.1f}]".format(*gain)
            verdicts.append(
                [recipe, each["name"], f"{each['precision']:.1%}", *amounts, shown, found["verdicts"][each["name"]]]
            )
        for variant in found["variants"]:
            if trials := [each["stratified"] for each in variant["seeds"] if each["stratified"]]:
                means = [np.mean([each["figures"][name]["value"] for each in trials]) for name in trials[0]["change"]]
                gains = [scale * each["change"][wide]["value"] for each in trials]
                both = f"{100 * means[0]:.1f} / {scale * means[1]:.1f}"
                stratified.append([recipe, variant["name"], both, with_interval(gains, "+.1f")])
    yield table(["Recipe", "Variant", "Matched at", "The first", "This one", "Difference", "Verdict"], verdicts)
    yield table(["Recipe", "Variant", "Stratified: precision / recall", "It adds"], stratified)


several_answers = multiplication = compared


def one_answer(result):
    """Precision / recall where recall is highest."""

    def best(frontier):
        recall, precision = max(zip(frontier["recall"], frontier["precision"], strict=True))
        return f"{100 * precision:.0f} / {100 * recall:.1f}"

    rows = [[each["recipe"], each["name"], *map(best, each["frontiers"])] for each in result["screened"]]
    yield table(["Recipe", "Idea", "First epoch", "Last epoch"], rows)
    yield from compared(result)


def preferences(result):
    measured = []
    for name, found in result["jobs"].items():
        stage, _, rest = name.partition("/")
        if stage != "start":
            recipe, run = rest.split("/")
            start = result["jobs"][f"{stage}/{recipe}/start"]
            labels = {"stage": stage, "recipe": recipe, "loss": run.partition("-")[0]}
            for each in found if isinstance(found, list) else [found]:
                harmed = each["sound"] <= start["sound"] - LOST_SOUND
                harmed |= each["distinct"] <= (1 - LOST_DISTINCT) * start["distinct"]
                measured.append(labels | each | {"harmed": harmed})
    columns = {
        "drift/accuracy": ".0%",
        "drift/chosen_per_token": "+.2f",
        "drift/chosen_below_zero": ".0%",
        "reward": ".2f",
        "rewarded": ".0%",
        "sound": ".0%",
        "distinct": ".1f",
    }
    rows = [
        [*labels, *(with_range([each[key] for each in seeds if key in each], spec) for key, spec in columns.items())]
        for (stage, *labels), seeds in grouped(measured, "stage", "recipe", "loss").items()
        if stage == "test"
    ]
    yield table(["Pairs", "Loss", *columns], rows)
    yield from compared(result)
    yield _alerts([each for each in measured if each["loss"] != "start"])


def _alerts(measured):
    rows = []
    for (stage, recipe), models in grouped(measured, "stage", "recipe").items():
        harmed, drift = (np.array([each[key] for each in models]) for key in ("harmed", "drift/chosen_per_token"))
        for threshold in (DRIFT_THRESHOLD, -0.025):
            counts = [f"{(drift[kind] < threshold).sum()} of {kind.sum()}" for kind in (harmed, ~harmed)]
            rows.append([stage, recipe, threshold, *counts])
    return table(["Split", "Pairs", "Threshold", "Hits", "False alarms"], rows)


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
