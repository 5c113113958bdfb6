"""Prompts reach a model in the format that it was trained in, with room to write the references."""

import json
import shutil
from pathlib import Path

import pytest
from datasets import Dataset
from transformers import AutoModelForCausalLM, GenerationConfig
from trl import SFTConfig, SFTTrainer

from tests.support.data import ROOT, as_chat, completions, pairs, write_jsonl
from tests.support.models import CHAT_TEMPLATE, lora, make_tokenizer, save_tiny_model
from tests.support.quiz import quiz_keys
from tests.support.sweeps import lines, sweep
from tests.support.training import dpo, logged, sft
from trl_coverage import CalibrationConfig, PrecisionRecallCallback, calibrate, load_calibrated, sample
from trl_coverage.errors import SetupError

ROW = {"prompt": "why?", "answers": ["a"]}
BASE_TEMPLATE = CHAT_TEMPLATE.replace("<eos>", "<unk>")  # the model does not stop there


def logprob_of(model, prompt):
    return sample(model, make_tokenizer(), [prompt], temperatures=[0], max_new_tokens=1)[0].logprob


def format_used(model, row=ROW, **keys):
    """Told from the likelihood of the stored sample, against the literal sampler's."""
    keys = {"temperatures": [0], "num_samples": 1, "max_new_tokens": 1, "overwrite_output_dir": True} | keys
    sweep(model_name_or_path=model, eval_file=write_jsonl("rows.jsonl", [row]), output_dir="swept", **keys)
    stored, loaded = lines("swept/samples.jsonl")[1], AutoModelForCausalLM.from_pretrained(model)
    assert stored["prompt"] == row["prompt"]
    forms = {"text": ROW["prompt"], "chat": as_chat(ROW)["prompt"]}
    (name,) = (name for name, prompt in forms.items() if abs(logprob_of(loaded, prompt) - stored["logprob"]) < 1e-4)
    return name


def test_without_a_record_the_models_end_token_decides_and_the_choice_is_printed(tiny, capsys):
    assert format_used(tiny) == "chat" and "Prompt format: chat" in capsys.readouterr().out
    assert format_used(save_tiny_model("base", BASE_TEMPLATE)) == "text"
    assert format_used("base", as_chat(ROW)) == "chat"
    assert format_used(save_tiny_model("bare", None), as_chat(ROW)) == "text"


def test_the_key_overrides(tiny):
    assert format_used(tiny, prompt_format="text") == format_used(tiny, as_chat(ROW), prompt_format="text") == "text"
    assert format_used(save_tiny_model("base", BASE_TEMPLATE), prompt_format="chat") == "chat"
    with pytest.raises(SetupError, match=r"line 1.*plain text"):
        format_used(tiny, ROW | {"prompt": 2 * as_chat(ROW)["prompt"]}, prompt_format="text")


def test_a_prompt_that_is_already_rendered_is_not_wrapped_again(tiny):
    assert format_used(tiny, ROW | {"prompt": "<user>why?<assistant>"}) == "chat"


@pytest.mark.parametrize(
    ("build", "rows", "settings", "expected"),
    [
        (sft, completions(4), {}, "text"),
        (sft, completions(4), {"peft_config": lora()}, "text"),
        (sft, [as_chat(row) for row in completions(4)], {"packing": True}, "chat"),
        (sft, [{"text": "<user>a?<assistant>b"}], {}, "chat"),
        (dpo, pairs(4), {}, "text"),
        (dpo, [as_chat(row) for row in pairs(4)], {}, "chat"),
    ],
)
def test_a_runs_record_comes_before_the_end_token(build, rows, settings, expected):
    start = save_tiny_model("start", CHAT_TEMPLATE if expected == "text" else BASE_TEMPLATE)
    trainer = build(start, rows, save_strategy="epoch", **settings)
    trainer.train()
    assert format_used("out/checkpoint-1") == format_used("out/checkpoint-1", as_chat(ROW)) == expected


def test_a_verifier_gets_prompts_as_typed(tiny):
    Path("check.py").write_text(
        "def f(prompts, completions, **_): return [prompts == ['why?'] and str is type(*completions)]"
    )
    assert format_used(tiny, verifier="check.py:f") == "chat"
    assert json.loads(Path("swept/sweep.json").read_text())["points"][0]["figures"]["precision"]["value"] == 1


@pytest.mark.parametrize("typed", [ROW, as_chat(ROW)])
@pytest.mark.parametrize("shape", [dict, as_chat])
def test_the_callback_follows_the_trainers_rows(tiny, shape, typed):
    seen = []

    def verifier(prompts, completion_ids, **_):
        seen.append((prompts[0], completion_ids[0]))
        return [1]

    rows = [shape(row) for row in completions(2)]
    trainer = sft(tiny, rows, eval_dataset=rows, trainer=SFTTrainer, config=SFTConfig)
    options = {"verifier": verifier, "temperature": 0, "num_samples": 1, "max_new_tokens": 8}
    trainer.add_callback(PrecisionRecallCallback(trainer, [typed], **options))
    trainer.evaluate()
    (expected,) = sample(trainer.model, make_tokenizer(), [shape(ROW)["prompt"]], temperatures=[0], max_new_tokens=8)
    assert seen == [(typed["prompt"], expected.token_ids)]


def test_each_evaluation_set_is_measured_once_under_its_name(tiny, capsys):
    sets = {name: Dataset.from_list([{"prompt": f"{name}?", "completion": "a"}]) for name in ("yes", "no")}
    trainer = sft(tiny, completions(8), eval_dataset=sets, eval_strategy="epoch", metric_for_best_model="yes_recall")
    options = {"verifier": lambda prompts, **_: [each == "yes?" for each in prompts], "max_new_tokens": 1}
    trainer.add_callback(PrecisionRecallCallback(trainer, **options))
    trainer.train()
    assert (logged(trainer, "eval_yes_precision"), logged(trainer, "eval_no_precision")) == ([1], [0])
    assert trainer.state.best_metric == trainer.evaluate()["eval_yes_recall"] == 1
    assert capsys.readouterr().out.count("Coverage evaluation of yes") == 2


def default_length(model, row, **keys):
    keys = {"temperatures": [0], "num_samples": 1, "stop": list("abcdefghijklmnopqrstuvwxyz")} | keys
    sweep(model_name_or_path=model, eval_file=write_jsonl("rows.jsonl", [row]), output_dir="out", **keys)
    return lines("out/samples.jsonl")[0]["settings"]["max_new_tokens"]


@pytest.mark.parametrize(
    "columns",
    [{"answer": "a" * 300}, {"clusters": [{"count": 1, "answers": ["b", "a" * 300]}]}, {"completion": "a" * 300}],
)
def test_the_default_length_follows_the_longest_reference(tiny, columns):
    assert (
        default_length(tiny, {"prompt": "?"} | columns, verifier=None if "clusters" in columns else "exact_match")
        == 458
    )


def test_the_default_length_stays_within_the_models_positions():
    assert default_length(save_tiny_model("short", None, max_position_embeddings=40), ROW) == 40 - len("why?")


def test_a_reasoning_model_gets_room_and_an_unclosed_block_is_no_answer():
    model = save_tiny_model("thinker", CHAT_TEMPLATE + "{{ '<think>' if add_generation_prompt }}")
    tokenizer = make_tokenizer(Path("thinker/chat_template.jinja").read_text())
    tokenizer.add_tokens("<think>")
    save_tiny_model("thinker", vocab_size=len(tokenizer), max_position_embeddings=9000)
    tokenizer.save_pretrained("thinker")
    assert default_length(model, ROW) > 4096 and lines("out/samples.jsonl")[1]["text"].startswith("<think>")


def test_a_stores_settings_stand_in_for_unset_keys():
    shutil.copytree(ROOT / "tests/formats/v1", ".", dirs_exist_ok=True)
    for name, run in [("sweep", sweep), ("calibration", lambda **keys: calibrate(CalibrationConfig(**keys)))]:
        keys, before = json.loads(Path(f"{name}_keys.json").read_text()), Path(name, "samples.jsonl").read_text()
        run(**keys | {"max_new_tokens": None})
        assert Path(name, "samples.jsonl").read_text() == before
    with pytest.raises(SetupError, match="prompt_format"):
        sweep(**json.loads(Path("sweep_keys.json").read_text()), prompt_format="chat")


@pytest.mark.parametrize(
    ("keys", "is_chat"), [({}, True), ({"prompt_format": "text"}, False), ({"as_chat": False}, False)]
)
def test_a_calibration_takes_the_same_format(tiny, keys, is_chat):
    calibrate(CalibrationConfig(**quiz_keys(tiny) | {"num_prompts": 24, "group_column": None, "as_chat": None} | keys))
    assert (
        isinstance(lines("out/samples.jsonl")[1]["prompt"], list)
        == load_calibrated("out").saved.prompting.as_chat
        == is_chat
    )


@pytest.mark.parametrize("settings", [{}, {"peft_config": lora()}], ids=["whole", "adapter"])
def test_a_saved_model_stops_at_the_end_of_turn_that_it_was_trained_on(settings):
    trainer = dpo(save_tiny_model("base", BASE_TEMPLATE), [as_chat(row) for row in pairs(2)], **settings)
    trainer.train()
    trainer.save_model()
    assert GenerationConfig.from_pretrained("out").eos_token_id == make_tokenizer().convert_tokens_to_ids(
        ["<eos>", "<unk>"]
    )
    assert trainer.model.generation_config.eos_token_id in (0, [0])
