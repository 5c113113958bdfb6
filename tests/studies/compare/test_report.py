"""`trl-coverage report`."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.support.commands import run
from tests.support.data import ROOT, pairs, write_jsonl
from tests.support.wandb_file import offline_runs
from trl_coverage import SweepConfig, run_sweep
from trl_coverage.cli.main import main
from trl_coverage.studies.calibration.result import STUDY_FILE
from trl_coverage.studies.compare.training import DRIFT_KEYS

ANSWERS = list("bcdefghijk")


MARKUP = "<script>alert(1)</script><img src=x onerror=y> [red]$\\bad{$ \x1b[2J {{ 7*7 }}"


def swept(name, hits, prompts=60, blocks=1, junk="junk", **settings):
    """`hits(prompt or block, T)` is (valid samples of ten, distinct ones among them)."""
    rows = []
    for prompt in range(prompts):
        for temperature in (0.5, 1.0, 2.0):
            for block in range(blocks):
                valid, distinct = hits(prompt + block, temperature)
                texts = [junk] * (10 - valid) + [ANSWERS[at % distinct] for at in range(valid)]
                rows += [
                    {"prompt": f"{prompt} {junk}", "temperature": temperature, "text": text, "sample_index": at}
                    for at, text in enumerate(texts, 10 * block)
                ]
    references = [{"prompt": f"{prompt} {junk}", "references": ANSWERS} for prompt in range(prompts)]
    files = {
        "samples_file": write_jsonl("samples.jsonl", rows),
        "eval_file": write_jsonl("references.jsonl", references),
    }
    return run_sweep(SweepConfig(output_dir=name, scoring="answers", **files, **settings))


def baseline(unit, temperature):
    return {0.5: (10, 1 + unit % 3), 1.0: (8, 3 + unit % 3), 2.0: (4, 2)}[temperature]


def better(unit, temperature):
    valid, distinct = baseline(unit, temperature)
    return valid, distinct + 1


def matched(*arguments):
    assert main(["report", *arguments]) == 0
    return json.loads(Path("runs/report/results.json").read_text())["matched_precision"]


def test_recall_at_matched_precision_is_interpolated_and_paired(capsys):
    low = np.mean([unit[0] for unit in swept("a", baseline)["units"]["recall"]])
    swept("b", better)
    swept("c", lambda unit, t: (5, 2))
    swept("d", baseline, prompts=50)
    a, b, c = matched("a", "b", "c", "d", "--precision", "0.9")
    assert a["recall"]["value"] == pytest.approx(low + 0.1) and a["recall"]["high"] - a["recall"]["low"] > 0.03
    gap = b["difference"]
    assert gap["value"] == pytest.approx(0.1) and 0.07 < gap["low"] < 0.1 < gap["high"] < 0.13
    assert c["recall"] is c["difference"] is None
    printed = capsys.readouterr().out
    assert "+10.0 [+7." in printed and "not reached" in printed and "d does not compare with a" in printed


def test_blocks_are_compared_by_a_paired_t_interval():
    swept("a", baseline, prompts=1, blocks=10)
    swept("b", lambda unit, t: better(unit, t) if unit % 2 else baseline(unit, t), prompts=1, blocks=10)
    _, b = matched("a", "b")
    expected = stats.ttest_1samp([0.1, 0, 0.1, 0, 0.1], 0).confidence_interval()
    assert b["precision"] == pytest.approx(0.8) and (b["difference"]["low"], b["difference"]["high"]) == pytest.approx(
        expected
    )


def test_a_block_just_under_the_target_does_not_count_as_no_recall():
    swept("a", lambda unit, t: (10 - 2 * (unit % 2) if t < 1 else 1, 4 if t < 1 else 1), prompts=1, blocks=10)
    (a,) = matched("a", "--precision", "0.85")
    unseen = (1 - 0.025 ** (1 / 5)) / 10  # the share of blocks that five could have missed, by one sample in ten
    assert a["recall"] == pytest.approx({"value": 0.4, "low": 0.4 - unseen, "high": 0.4 + unseen})


def test_equal_runs_on_few_prompts_are_not_certainly_equal_and_the_default_target_is_reached():
    for name in "ab":
        swept(name, lambda unit, t: (10, 10) if t < 1 else (5, 2), prompts=20)
    a, b = matched("a", "b")
    unseen = 1 - 0.025 ** (1 / 10)  # the share of prompts that ten could have missed
    assert a["precision"] == 0.9 and a["recall"] == pytest.approx({"value": 1, "low": 1 - unseen, "high": 1})
    assert b["difference"] == pytest.approx({"value": 0, "low": -unseen, "high": unseen})


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href", "onerror")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_text_stays_text(capsys):
    swept("a", baseline, junk=MARKUP, run_name=MARKUP)
    matched("a")
    page = Page("runs/report/report.html")
    assert "script" not in page.tags and page.text.count(MARKUP) > 5
    assert len(page.sources) == 3 and all(
        source.startswith("data:image/svg+xml;base64,PD94") for source in page.sources
    )
    printed = capsys.readouterr().out
    assert "[red]" in printed and "\x1b" not in printed


def test_drift_curves_and_sweeps_share_a_report_and_reach_wandb(tiny, wandb_folder):
    run("dpo", model_name_or_path=tiny, train_file=write_jsonl("pairs.jsonl", pairs(8)), output_dir="dpo", max_steps=2)
    sweep = swept("a", baseline)
    matched("a", "dpo", "--report_to", "wandb")
    results = json.loads(Path("runs/report/results.json").read_text())
    assert [entry["step"] for entry in results["runs"][1]["training"]] == [0, 2]
    assert {path.stem for path in Path("runs/report").glob("*.png")} == {"frontier", "temperature", "curves", "drift"}
    (logged,) = offline_runs(wandb_folder)
    assert logged.table("figures")[0] == {
        "run": "a",
        "temperature": 0.5,
        "figure": "precision",
        **sweep["points"][0]["figures"]["precision"],
    }
    assert "drift.path" in logged.history[0]


def test_samples_without_a_temperature_are_shown_and_compared_but_none_is_recommended(capsys):
    rows = [{"prompt": f"{n}?", "text": text, "references": ANSWERS} for n in range(20) for text in "bcz"]
    for name, known in [("unknown", {}), ("known", {"temperature": 1})]:
        file = write_jsonl(f"{name}.jsonl", [row | known for row in rows])
        run_sweep(SweepConfig(samples_file=file, output_dir=name, scoring="answers"))
    matched("unknown")
    page = Page("runs/report/report.html")
    assert "T = unknown" in page.text and "was chosen on" not in page.text and len(page.sources) == 2
    assert re.search(r"unknown +none +unknown +66.7", capsys.readouterr().out)
    assert matched("unknown", "known")[1]["difference"]["value"] == 0


def test_each_evaluation_set_has_its_own_row(capsys):
    figures = {"precision": 0.5, "recall": 0.25, "pooled_precision": 0.1, "pooled_recall": 0.1}
    coverage = {f"eval_{name}_{key}": value for name in ("maths", "human") for key, value in figures.items()}
    drift = {f"drift/{name}{key}": x for name, x in [("", 0), ("a/", 2), ("b/c/", -2)] for key in DRIFT_KEYS}
    Path("run").mkdir()
    Path("run/trainer_state.json").write_text(json.dumps({"log_history": [{"step": 3} | e for e in (coverage, drift)]}))
    matched("run")
    assert re.findall(r"run \((.*)\) +3 +(\S+) +(\S+)", capsys.readouterr().out) == [
        ("a", "2", "2"),
        ("b/c", "-2", "-2"),
        ("maths", "50.0", "25.0"),
        ("human", "50.0", "25.0"),
    ]


def test_a_folder_with_nothing_to_report_is_refused(capsys):
    assert main(["report", "missing"]) == 2 and "nothing to report" in capsys.readouterr().err


def test_each_run_has_its_own_notes_and_pictures_until_a_new_report_replaces_them():
    for name, notes in [("a", ["Shared.", "Own."]), ("b", ["Shared."])]:
        study = STUDY_FILE.read(ROOT / "tests/formats/v1/calibration").model_copy(update={"name": name, "notes": notes})
        Path(name).mkdir()
        Path(name, STUDY_FILE.name).write_text(STUDY_FILE.text(study))

    def pictures(*runs):
        matched(*runs)
        return {path.stem for path in Path("runs/report").glob("*.png")}

    assert pictures("a", "b") == {f"run{n}_{name}" for n in (1, 2) for name in ("reliability", "risk_coverage")}
    assert json.loads(Path("runs/report/results.json").read_text())["notes"] == ["Shared.", "a: Own."]
    assert pictures("b") == {"reliability", "risk_coverage"}
