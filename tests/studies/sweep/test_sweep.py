"""`trl-coverage sweep`, from a recipe to its files."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from tests.support import toy
from tests.support.commands import run
from tests.support.data import as_chat, write_jsonl
from tests.support.models import save_tiny_model, save_trained_adapter
from tests.support.sweeps import QUESTIONS, fails, graded, result, stored, sweep, values
from trl_coverage import sample
from trl_coverage.data.prompts import prompt_key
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
    assert "SamplingParams(temperature=1.5, top_k=-1, top_p=1.0" in Path("out/report.html").read_text()
    assert "Use T = 1.5" in capsys.readouterr().out
    assert {"report.html", "results.json", "frontier.png", "curves.png"} <= {
        path.name for path in Path("out").iterdir()
    }


def test_what_is_served_is_what_was_measured(keys):
    model = AutoModelForCausalLM.from_pretrained(keys["model_name_or_path"])
    sweep(**keys | {"temperatures": [0.7], "stop": ["zz"]})
    config = GenerationConfig.from_pretrained("out")
    assert "through the chat template. Serve it the same way." in " ".join(result()["notes"])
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
    greedy = GenerationConfig.from_pretrained("out")
    assert greedy.top_k == 1 and greedy.temperature == 1, "vLLM does not read `do_sample`"
    greedy.validate(strict=True)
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


def test_four_bits(keys):
    sweep(**keys | {"model_name_or_path": save_tiny_model("wide", hidden_size=64)}, load_in_4bit=True)
    assert len(stored()) == 24 * 2 * 4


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


def test_with_few_prompts_the_first_blocks_choose_and_the_others_report():
    def rows():
        for t, n in product((0.2, 1), range(40)):
            yield {"prompt": "?", "temperature": t, "text": "", "sample_index": n, "correct": (t < 1) == (n < 20)}

    outcome = sweep(samples_file=write_jsonl("a.jsonl", list(rows())), output_dir="out")
    assert outcome["selection"]["precision"] == [1, 0] and values("precision") == [0, 1]


def test_one_prompts_samples_are_split_into_blocks():
    outcome = sweep(
        samples_file=write_jsonl("a.jsonl", graded(lambda *_: True, prompts=1, samples=33)), output_dir="out"
    )
    assert (outcome["unit"], outcome["budget"]) == ("block", 3) and "6 of 66 samples are unused" in " ".join(
        outcome["notes"]
    )


@pytest.mark.parametrize("prompts", [3, 24])
def test_reference_texts_give_every_figure_an_interval(keys, minilm, prompts):
    words = ["cat", "dog", "sun", "sea", "ink", "oak"]
    rows = [{"prompt": f"{number}?", "ref": f"{word} {number}"} for number in range(prompts) for word in words]
    texts = {"eval_file": write_jsonl("texts.jsonl", rows), "max_new_tokens": 4, "temperatures": [1.0]}
    (point,) = sweep(**keys | texts, completion_column="ref", embedding_model=minilm)["points"]
    assert {"recall", "human_recall", "pooled_density", "pooled_coverage", "pooled_f_8"} <= point["figures"].keys()
    assert all(each["low"] <= each["value"] <= each["high"] for each in point["figures"].values())


def test_bad_keys_are_reported_together(keys, capsys):
    message = fails(
        capsys,
        **keys | {"temperatures": [-1], "output_dir": keys["model_name_or_path"]},
        min_precision=95,
    )
    assert all(part in message for part in ("3 problems", "from 0 to 1", "holds a model"))
