"""`trl-coverage sweep`, from a recipe to its files."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from tests.support import toy
from tests.support.commands import python, run, write_recipe
from tests.support.data import as_chat, write_jsonl
from tests.support.models import make_model, save_tiny_model, save_trained_adapter
from tests.support.sweeps import QUESTIONS, fails, result, stored, sweep, values
from tests.support.training import Killed
from trl_coverage import sample
from trl_coverage.data.prompts import prompt_key
from trl_coverage.sampling.local.rows import TokenPicker
from trl_coverage.scoring.precision_recall import LAMBDAS


def test_the_toy_model_end_to_end(capsys):
    temperatures, budget = [0.5, 1.0, 1.5, 2.5, 8.0], 24
    run(
        "sweep",
        model_name_or_path=toy.save_toy_model("toy"),
        eval_file=write_jsonl(
            "toy.jsonl", [{"prompt": "?", "clusters": [{"count": 1, "answers": [a]} for a in toy.VALID]}]
        ),
        output_dir="out",
        temperatures=temperatures,
        num_samples=budget,
        num_blocks=100,
        max_new_tokens=3,
        prompt_format="text",
        batch_size=2000,
        min_precision=0.8,
    )
    recalls = [toy.expected_recall(t, budget) for t in temperatures]
    assert recalls[0] < recalls[2] > recalls[-1], "recall rises and then falls"
    for point, recall in zip(result()["points"], recalls, strict=True):
        for name, truth in [("precision", toy.valid_mass(point["temperature"])), ("recall", recall), ("cut_off", 0)]:
            figure = point["figures"][name]
            width = figure["high"] - figure["low"]
            assert abs(figure["value"] - truth) < width < 0.05
        assert point["curve"]["precision"] == pytest.approx(
            toy.expected_curve(point["temperature"], budget, LAMBDAS), abs=0.03
        )
    assert result()["recommended_temperature"] == 1.5 and toy.valid_mass(1.5) > 0.8 > toy.valid_mass(2.5)
    assert "SamplingParams(temperature=1.5, top_k=-1, top_p=1.0" in capsys.readouterr().out
    assert {"report.html", "results.json", "frontier.png", "curves.png"} <= {
        path.name for path in Path("out").iterdir()
    }


def test_what_is_served_is_what_was_measured(keys):
    model = AutoModelForCausalLM.from_pretrained(keys["model_name_or_path"])
    sweep(**keys | {"temperatures": [0.7], "stop": ["zz"]})
    config = GenerationConfig.from_pretrained("out")
    assert (config.max_new_tokens, config.stop_strings, config.eos_token_id) == (None, ["zz"], [0])

    model.generation_config = GenerationConfig(do_sample=True, top_k=2, top_p=0.3, min_p=0.2, repetition_penalty=3.0)
    model.generation_config.update(min_new_tokens=3, suppress_tokens=[8], begin_suppress_tokens=[9])
    config.update(
        max_new_tokens=1, stop_strings=None, output_scores=True, output_logits=True, return_dict_in_generate=True
    )
    served = model.generate(torch.tensor([[5, 6, 7]]), generation_config=config)
    torch.testing.assert_close(served.scores[0], served.logits[0] / 0.7)


def test_greedy_can_be_recommended_and_an_unmet_floor_recommends_nothing(keys):
    sweep(**keys | {"temperatures": [0]})
    assert GenerationConfig.from_pretrained("out").do_sample is False
    assert "none is recommended" in sweep(**keys, min_precision=1)["notes"][0]
    assert not Path("out/generation_config.json").exists()


@pytest.mark.parametrize("chat", [False, True])
def test_it_draws_what_sample_draws_and_counts_the_cut_off(keys, chat):
    rows = [as_chat(row) if chat else row for row in QUESTIONS]
    adapter = save_trained_adapter(keys["model_name_or_path"], "adapter")
    longer = {
        "model_name_or_path": adapter,
        "max_new_tokens": 20,
        "seed": 1,
        "prompt_format": "chat" if chat else "text",
        "eval_file": write_jsonl("rows.jsonl", rows),
    }
    test_ids = sweep(**keys | longer)["units"]["ids"]

    model, tokenizer = AutoModelForCausalLM.from_pretrained(adapter), AutoTokenizer.from_pretrained(adapter)
    options = {key: (keys | longer)[key] for key in ("temperatures", "num_samples", "max_new_tokens", "seed")}
    direct = sample(model, tokenizer, [row["prompt"] for row in rows], **options)
    assert sorted(each.token_ids for each in direct) == sorted(tokens for *_, tokens in stored())
    unfinished = [
        [tokens[-1] != 0 for at, t, _, tokens in stored() if at in test_ids and t == each] for each in (0.5, 1)
    ]
    assert values("cut_off") == pytest.approx(np.mean(unfinished, axis=1)) and 0 < values("cut_off")[1] < 1


@pytest.mark.parametrize("target", ["embed_tokens", "lm_head"])
def test_an_adapter_on_tied_embeddings_is_not_merged_into_both_ends(keys, target):
    base = save_tiny_model("tied", tie_word_embeddings=True)
    adapter = save_trained_adapter(base, "adapter", target_modules=[target])
    sweep(**keys | {"model_name_or_path": adapter, "temperatures": [1.0], "num_samples": 1}, prompt_format="text")
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
    direct = sample(model, AutoTokenizer.from_pretrained(base), [row["prompt"] for row in QUESTIONS], max_new_tokens=1)
    lines = map(json.loads, Path("out/samples.jsonl").read_text().splitlines()[1:])
    assert sorted(line["logprob"] for line in lines) == pytest.approx(sorted(each.logprob for each in direct), abs=1e-4)


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_users_file_with_the_stores_name_is_never_replaced(keys, capsys, ending):
    Path("out").mkdir()
    Path("out/samples.jsonl").write_text(mine := json.dumps(QUESTIONS[0]) + ending)
    assert "not a store of ours" in fails(capsys, **keys, overwrite_output_dir=True)
    assert Path("out/samples.jsonl").read_text() == mine


def test_four_bits(keys):
    sweep(**keys | {"model_name_or_path": save_tiny_model("wide", hidden_size=64)}, load_in_4bit=True)
    assert len(stored()) == 24 * 2 * 4


@pytest.mark.parametrize("torn", [5, 900])
def test_a_killed_sweep_resumes_to_the_same_result(keys, monkeypatch, capsys, torn):
    whole = sweep(**keys | {"output_dir": "whole", "batch_size": 50})
    advance, calls = TokenPicker.advance, iter(range(3))

    def dying(*arguments):
        if next(calls, None) is None:
            raise Killed
        return advance(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(TokenPicker, "advance", dying)
        sweep(**keys)
    path = Path("out/samples.jsonl")
    path.write_bytes(path.read_bytes()[:torn])
    assert sweep(**keys)["points"] == whole["points"] and stored() == stored("whole")
    assert ("0 of 192 samples are already" in capsys.readouterr().out.splitlines()[-1]) == (torn == 5)


def test_more_temperatures_samples_and_prompts_reuse_what_is_there(keys, capsys):
    sweep(**keys, num_prompts=20)
    before, more = Path("out/samples.jsonl").read_bytes(), {"temperatures": [0.5, 0.8, 1], "num_samples": 6}
    grown = sweep(**keys | more)
    assert "160 of 432 samples are already in out; drawing 272." in capsys.readouterr().out
    assert Path("out/samples.jsonl").read_bytes().startswith(before)
    assert grown["points"] == sweep(**keys | more | {"output_dir": "fresh"})["points"]


@pytest.mark.parametrize(
    "change",
    [{"max_new_tokens": 2}, {"stop": ["a"]}, {"seed": 1}, {"top_k": 5}, {"min_p": 0.1}, {"dtype": "bfloat16"}],
    ids=str,
)
def test_changed_settings_never_mix_with_old_samples(keys, capsys, change):
    sweep(**keys)
    before = stored()
    assert f"{next(iter(change))} was" in fails(capsys, **keys | change) and stored() == before
    sweep(**keys | change, overwrite_output_dir=True)
    assert len(stored()) == len(before)


def test_a_moved_model_is_the_same_and_a_retrained_one_is_not(keys, capsys):
    sweep(**keys)
    shutil.copytree(keys["model_name_or_path"], "moved")
    sweep(**keys | {"model_name_or_path": "moved"})
    assert "drawing 0" in capsys.readouterr().out
    make_model(seed=9).save_pretrained("moved")
    assert "model was" in fails(capsys, **keys | {"model_name_or_path": "moved"})


def test_a_store_of_format_one_is_read_and_a_newer_one_refused(keys, capsys):
    sweep(**keys)
    header, *rows = Path("out/samples.jsonl").read_text().splitlines()
    assert json.loads(header)["version"] == 1
    fields = {"prompt_id", "prompt", "temperature", "sample_index", "text", "token_ids", "logprob", "finish_reason"}
    assert json.loads(rows[0]).keys() == fields
    Path("out/samples.jsonl").write_text(header.replace('"version": 1', '"version": 2') + "\n")
    assert "Upgrade" in fails(capsys, **keys)


@pytest.mark.xdist_group("two_ranks")
def test_two_ranks_share_the_work_and_draw_the_same(keys):
    alone = sweep(**keys | {"output_dir": "alone"})
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local_addr", "127.0.0.1", "--nproc_per_node", 2]
    python(*launcher, "-m", "trl_coverage", "sweep", "--config", write_recipe("recipe.yaml", **keys))
    assert [len(path.read_text().splitlines()) for path in Path("out").glob("samples*")] == [97, 97]
    assert stored() == stored("alone") and result()["points"] == alone["points"]
    sweep(**keys)  # one rank reads what two wrote
    assert stored() == stored("alone")


def test_memory_does_not_grow_with_the_number_of_samples(keys):
    def peak(count):
        tracemalloc.start()
        sweep(**keys | {"num_samples": count, "output_dir": f"out{count}", "batch_size": 64})
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    # One prompt's samples at one temperature are scored together. Holding them all would take 500 bytes each.
    assert (peak(200) - peak(20)) / (24 * 2 * 180) < 150


def graded(verdict, prompts=40, samples=4):
    return [
        {"prompt": f"p{p}", "temperature": t, "text": f"s{n}", "correct": verdict(f"p{p}", t, n)}
        for p in range(prompts)
        for t in (0.2, 1)
        for n in range(samples)
    ]


def test_a_graded_file_needs_no_model():
    rows = graded(lambda _, t, n: n < (3 if t < 1 else 1))
    run("sweep", samples_file=write_jsonl("samples.jsonl", rows), output_dir="out")
    assert (values("precision"), values("pass_at_2"), values("recall")) == ([0.75, 0.25], [1, 0.5], [1, 1])
    assert GenerationConfig.from_pretrained("out").temperature == 0.2

    lines = [f"{row['prompt']};{row['temperature']};{row['text']};{str(row['correct']).upper()}" for row in rows]
    Path("samples.csv").write_text("\r\n".join(["Prompt;Temperature;Text;Correct", *lines]))
    assert sweep(samples_file="samples.csv", output_dir="csv")["points"] == result()["points"]


def test_the_temperature_is_chosen_on_one_split_and_reported_on_the_other():
    test_ids = sweep(samples_file=write_jsonl("a.jsonl", graded(lambda *_: True)), output_dir="a")["units"]["ids"]
    rows = graded(lambda prompt, t, _: (t == 1) == (prompt_key(prompt) in test_ids))
    outcome = sweep(samples_file=write_jsonl("b.jsonl", rows), output_dir="out", min_precision=0.5)
    assert len(test_ids) == 20 and outcome["recommended_temperature"] == 0.2 and values("recall") == [0, 1]
    assert "below the floor" in outcome["notes"][0]
    assert outcome["points"][0]["figures"]["recall"]["high"] == pytest.approx(1 - 0.025 ** (1 / 20))


def test_a_prompt_without_a_verdict_is_left_out_at_every_temperature():
    rows = graded(lambda prompt, t, n: None if (t, n) == (1, 0) and prompt < "p2" else prompt < "p2")
    outcome = sweep(samples_file=write_jsonl("a.jsonl", rows), output_dir="out")
    assert values("precision") == [0, 0] and outcome["num_prompts"]["left_out"] == 12
    assert "None for 12 prompts" in " ".join(outcome["notes"])


def test_one_prompts_samples_are_split_into_blocks():
    outcome = sweep(
        samples_file=write_jsonl("a.jsonl", graded(lambda *_: True, prompts=1, samples=33)), output_dir="out"
    )
    assert (outcome["unit"], outcome["budget"]) == ("block", 3) and "6 of 66 samples are unused" in " ".join(
        outcome["notes"]
    )


def test_our_own_store_is_a_samples_file(keys):
    drawn = sweep(**keys)
    rescored = sweep(samples_file="out/samples.jsonl", eval_file=keys["eval_file"], output_dir="again")
    assert rescored["points"] == drawn["points"] and rescored["comparison_key"] == drawn["comparison_key"]


@pytest.mark.parametrize("prompts", [3, 24])
def test_reference_texts_give_every_figure_an_interval(keys, minilm, prompts):
    words = ["cat", "dog", "sun", "sea", "ink", "oak"]
    rows = [{"prompt": f"{number}?", "ref": f"{word} {number}"} for number in range(prompts) for word in words]
    texts = {"eval_file": write_jsonl("texts.jsonl", rows), "max_new_tokens": 4, "temperatures": [1.0]}
    (point,) = sweep(**keys | texts, completion_column="ref", embedding_model=minilm)["points"]
    assert {"recall", "human_recall", "pooled_density", "pooled_coverage", "pooled_f_8"} <= point["figures"].keys()
    assert all(each["low"] <= each["value"] <= each["high"] for each in point["figures"].values())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"prompt": "a", "text": "b"}, *graded(lambda *_: True)], "line 1: a sample needs its `temperature`"),
        ([{"prompt": "a", "text": "b", "temperature": "0,7"}], "such as 0.7; got '0,7'"),
        ([{"prompt": "a", "temperature": 1}], "needs its `text`"),
        ([{"prompt": "a", "temperature": 1, "text": "b", "correct": "perhaps"}], "`correct` must be"),
        ([{"prompt": "a", "temperature": 1, "text": "b"}], "nothing to score against"),
        ([*graded(lambda *_: True), {"prompt": "p0", "temperature": 1, "text": "b"}], "Only 320 of the 321"),
        (graded(lambda *_: True)[:-4], "has 0 samples at temperature 1"),
    ],
    ids=range(7),
)
def test_a_bad_samples_file_is_explained(capsys, rows, message):
    assert message in fails(capsys, samples_file=write_jsonl("a.jsonl", rows))


def test_bad_keys_are_reported_together(keys, capsys):
    message = fails(
        capsys,
        **keys | {"temperatures": [-1], "output_dir": keys["model_name_or_path"]},
        min_precision=95,
        tempratures=1,
    )
    assert all(
        part in message for part in ("4 problems", "Did you mean `temperatures`", "from 0 to 1", "holds a model")
    )
