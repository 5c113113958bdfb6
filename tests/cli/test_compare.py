"""`trl-coverage compare`, from a recipe to a verdict."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.commands import refusal, run
from tests.support.data import pairs, write_jsonl
from tests.support.sweeps import lines
from tests.support.wandb_file import offline_runs
from trl_coverage.cli.compare_plan import plan
from trl_coverage.cli.main import main
from trl_coverage.sampling.local.sampler import LocalSampler

SEARCH = {"temperatures": [0.5, 1], "num_samples": 4, "max_new_tokens": 1, "variety": False, "num_blocks": 0}
SEARCH |= {"blends": [1], "top_k": [3, 40], "scoring": "answers"}


@pytest.fixture
def recipe(tiny, monkeypatch):
    monkeypatch.setattr("trl_coverage.core.intervals.RESAMPLES", 100)
    rows = [{"prompt": f"{n}?", "completion": letter} for n in range(40) for letter in "abc"]
    files = {"train_file": write_jsonl("rows.jsonl", rows[:48]), "eval_file": write_jsonl("held_out.jsonl", rows[48:])}
    return {
        "model_name_or_path": tiny,
        "max_steps": 12,
        "eval_strategy": "no",
        "output_dir": "unused",
        **files,
        **SEARCH,
    }


def as_typed(keys):
    return json.loads(json.dumps(keys), parse_int=str, parse_float=str)


def compare(*flags, **keys):
    run("compare", "--output_dir", "out", *flags, **keys)
    return json.loads(Path("out/comparison.json").read_text())


def test_a_variant_that_learns_beats_one_that_does_not_and_nothing_is_done_twice(
    recipe, capsys, monkeypatch, wandb_folder
):
    flags = ["--vary", "learning_rate=0,3e-2", "--seeds", "3", "--report_to", "wandb", "--num_samples", "8"]
    found, printed = compare(*flags, **recipe), capsys.readouterr().out
    assert found["verdicts"] == {"3e-2": "better"} and "3e-2: better" in Path("out/report.html").read_text()
    cost = printed.splitlines()[0]
    assert "trains 6 models, 0 of them finished already, for 12 steps" in cost and "at most 2,016 samples" in cost
    sweeps = [*Path("out").glob("*/seed-*/sweep")]
    assert len(sweeps) == 6 and all(
        sum(len(lines(p)) - 1 for p in each.rglob("samples.jsonl")) <= 2016 for each in sweeps
    )
    trained = [yaml.safe_load(path.read_text()) for path in Path("out").glob("*/*/run/resolved_recipe.yaml")]
    assert {(each["learning_rate"], each["seed"]) for each in trained} == {
        (r, s) for r in (0, 0.03) for s in (42, 43, 44)
    }
    assert [each.group for each in offline_runs(wandb_folder)] == ["out"] * 7 and not Path("unused").exists()

    monkeypatch.delattr(LocalSampler, "draw")
    monkeypatch.delattr("trl_coverage.cli.compare_runs.train_as")
    assert compare(*flags, "--report_to", "none", **recipe) == found and "6 of them finished" in capsys.readouterr().out
    assert main(["report", "out", "--output_dir", "again"]) == 0 and "3e-2: better" in capsys.readouterr().out


def test_identical_variants_cannot_be_told_apart_and_a_changed_recipe_is_refused(recipe, capsys):
    flags, recipe = ["--vary", "loss_type=gem,gem", "--seeds", "2"], recipe | {"learning_rate": 0.03, "max_steps": 4}
    found = compare(*flags, **recipe)
    assert found["verdicts"] == {"gem": "cannot tell"} and found["differences"][0]["difference"]["high"] == 0
    Path("rows.jsonl").write_text((rows := Path("rows.jsonl").read_text()).replace('"c"', '"d"'))
    assert "The training data has changed" in refusal(capsys, "compare", "--output_dir", "out", *flags, **recipe)
    Path("rows.jsonl").write_text(rows)
    for key in ({"max_steps": 5}, {"save_steps": 1}):
        assert f"`{next(iter(key))}` has changed" in refusal(
            capsys, "compare", "--output_dir", "out", *flags, **recipe | key
        )
    compare(*flags, "--seeds", "1", "--max_new_tokens", "2", **recipe)
    assert "2 of them finished" in capsys.readouterr().out and Path("out/earlier/1/comparison.json").exists()
    assert len([*Path("out").glob("*/seed-42/earlier-sweep-1/samples.jsonl")]) == 2
    changed = recipe | {"learning_rate": 0.01}
    assert "`learning_rate`" in refusal(capsys, "compare", "--output_dir", "out", *flags, **changed)
    assert compare(*flags, "--seeds", "1", "--overwrite_output_dir", **changed)["differences"][0]["difference"] is None


def test_dpo_has_accuracy_and_drift_beside_it_and_every_seed_holds_out_the_same_prompts(tiny, capsys):
    rows = [row | {"prompt": f"{n}?", "answers": list("abcdefgh")} for n, row in enumerate(pairs(24))]
    keys = {
        "model_name_or_path": tiny,
        "train_file": write_jsonl("pairs.jsonl", rows),
        "test_split_size": 8,
        "max_steps": 2,
    }
    found = compare("--vary", "loss_type=sigmoid,sigmoid+sft", "--seeds", "2", **keys, **SEARCH)
    logged = [each["logged"] for variant in found["variants"] for each in variant["seeds"]]
    assert [*found["verdicts"]] == ["sigmoid+sft"] and all(len(each) == 4 for each in logged)
    assert "chosen per token" in capsys.readouterr().out and len(lines("out/held_out.jsonl")) == 8
    trained = [yaml.safe_load(path.read_text()) for path in Path("out").glob("*sft/*/run/resolved_recipe.yaml")]
    assert [(each["loss_type"], each["data_seed"]) for each in trained] == [(["sigmoid", "sft"], 42)] * 2


def test_named_variants_each_have_their_own_keys_and_vary_picks_among_them(recipe):
    variants = {"base": None, "flat": {"loss_type": "gem", "gem-beta": "5e-1", "learning_rate": 0.02}, "unused": {}}
    recipe |= {"variants": variants, "learning_rate": 0.01, "max_steps": 2}
    assert [*compare("--vary", "variant=base,flat", "--seeds", "1", **recipe)["verdicts"]] == ["flat"]
    trained = {
        path.parts[1]: [yaml.safe_load(path.read_text()).get(key) for key in ("loss_type", "gem_beta", "learning_rate")]
        for path in Path("out").glob("*/*/run/resolved_recipe.yaml")
    }
    assert trained["variant=flat"] == ["gem", 0.5, 0.02] and trained["variant=base"][2] == 0.01 and len(trained) == 2
    assert [*compare("--seeds", "1", **recipe)["verdicts"]] == ["flat", "unused"]


@pytest.mark.parametrize(
    ("variants", "flags", "message"),
    [
        (None, [], "Say what to compare"),
        (["nll", "gem"], [], "a mapping of keys"),
        ({"a": "nll", "b": "gem"}, [], "a mapping of keys"),
        ({"a": {}, "b": {"lerning_rate": 1}}, [], "learning_rate"),
        ({"a": {}, "b": {"num_samples": 3}}, [], "cannot be varied"),
        ({"a": {}, "b": {"load_best_model_at_end": True}}, [], "choose on the test prompts"),
        ({"a": {}, "b": {"learning_rate": 1}}, ["--learning_rate", "2"], "would replace"),
        ({"a": {}, "b": {}}, ["--vary", "loss_type=nll,gem"], "only pick among them"),
        ({"plain": {}, "flat": {}}, ["--vary", "variant=plain,falt"], "Did you mean `flat`"),
    ],
)
def test_a_mistake_in_named_variants_is_refused(recipe, capsys, variants, flags, message):
    assert message in refusal(capsys, "compare", *flags, **recipe | {"variants": variants})


def test_variants_that_split_the_data_themselves_hold_out_the_same_prompts_for_every_seed(recipe):
    variants = {"a": {"test_split_size": 6}, "b": {"test_split_size": 6, "coverage_eval": True}}
    keys = {name: value for name, value in recipe.items() if name != "eval_file"} | {"variants": variants}
    runs = plan(as_typed(keys), [], None, 2, Path("out"), "sft").runs
    assert [(each.recipe["data_seed"], each.recipe["coverage_eval"]) for each in runs] == [(42, False), (42, True)] * 2


def test_a_variant_may_not_hold_out_other_prompts_by_its_own_seed(recipe, capsys):
    keys = recipe | {"eval_file": None, "test_split_size": 6, "variants": {"a": {}, "b": {"data_seed": 1}}}
    assert "hold out different prompts" in refusal(capsys, "compare", **keys)


def test_branch_gem_on_one_answer_a_prompt_is_refused_before_the_other_variants_train(recipe, capsys):
    write_jsonl("rows.jsonl", [{"prompt": f"{n}?", "completion": "a"} for n in range(8)])
    assert "would be plain NLL" in refusal(capsys, "compare", "--vary", "loss_type=nll,branch_gem", **recipe)
    assert not Path("runs/compare").exists()


def test_without_a_search_a_run_is_read_at_the_temperature_that_meets_the_floor(recipe):
    keys = recipe | {"search": False, "top_k": None, "blends": None, "temperatures": [0.3, 1, 2], "min_precision": 0.9}
    found = compare("--vary", "learning_rate=3e-2,2e-2", "--seeds", "1", **keys | {"max_steps": 30, "num_samples": 16})
    for variant in found["variants"]:
        (seed,) = variant["seeds"]
        frontier = json.loads(Path(f"out/learning_rate={variant['name']}/seed-42/sweep/sweep.json").read_text())
        (point,) = (p for p in frontier["points"] if p["temperature"] == seed["settings"]["temperature"])
        assert seed["precision"] == pytest.approx(point["figures"]["precision"]["value"])
        assert point != max(frontier["points"], key=lambda each: each["figures"]["recall"]["value"])


def test_with_one_reference_a_prompt_it_says_what_the_verdict_counts(recipe, helpers, capsys):
    rows = [{"prompt": f"{n}?", "completion": f"{n} a"} for n in range(40)]
    keys = recipe | helpers | {"eval_file": write_jsonl("single.jsonl", rows), "variety": True, "scoring": "texts"}
    keys |= {"search": False, "top_k": None, "blends": None, "temperatures": [1], "max_steps": 1}
    keys |= {"baseline_model": "none", "num_samples": 2, "max_new_tokens": 3}
    found, printed = compare("--vary", "loss_type=nll,gem", "--seeds", "1", **keys), capsys.readouterr().out
    assert found["by_variety"] and "draws 80 samples" in printed and "too few references" in printed
    assert "a fluent wrong answer counts too" in Path("out/report.html").read_text()


def test_a_dry_run_trains_nothing(recipe, capsys):
    run("compare", "--vary", "loss_type=nll,gem", "--dry_run", **recipe | {"max_steps": -1, "num_train_epochs": 2})
    assert "about 12 steps" in capsys.readouterr().out and not Path("runs/compare").exists()


@pytest.mark.parametrize(
    ("vary", "keys", "message"),
    [
        ("loss_type=nll", {}, "two values or more"),
        ("loss_type=nll,gme", {}, "Did you mean `gem`"),
        ("gem_beta=0.5,7", {"loss_type": "gem"}, "`gem_beta`"),
        ("lerning_rate=1,2", {}, "learning_rate"),
        ("test_split_size=4,6", {"eval_file": None}, "hold out different prompts"),
        ("loss_type=nll,gem", {"load_best_model_at_end": True}, "choose on the test prompts"),
        ("seed=1,2", {}, "cannot be varied"),
        ("num_samples=1,2", {}, "cannot be varied"),
        ("loss_type=nll,gem", {"eval_file": None}, "needs held-out prompts"),
        ("loss_type=nll,gem", {"min_precision": 80}, "`min_precision` is a share"),
        ("loss_type=nll,gem", {"verifier": "missing.py:f", "scoring": None}, "missing.py"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_mistake_is_refused_before_anything_is_trained(recipe, capsys, vary, keys, message):
    assert message in refusal(capsys, "compare", "--vary", vary, **recipe | keys)
    assert not Path("runs/compare").exists()
