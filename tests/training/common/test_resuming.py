"""A resumed run gives the weights of an unbroken one, or is refused with the cause."""

from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM

from tests.support.commands import refusal, run
from tests.support.data import completions, pairs, write_jsonl
from tests.support.models import lora, make_model, make_tokenizer, save_tiny_model
from tests.support.runs import as_first_release_left_it, assert_same_weights, contents, interrupt, record, training_keys
from tests.support.training import KillAfter, Killed, dpo, sft, weights_of
from trl_coverage.errors import SetupError

ROWS = completions(16)
SAVING = {"save_strategy": "steps", "save_steps": 1, "per_device_train_batch_size": 4}
SAVING |= {"train_sampling_strategy": "random"}


def killed(build, model, rows, after=2, **settings):
    with pytest.raises(Killed):
        build(model, rows, callbacks=[KillAfter(after)], **SAVING | settings).train()


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({}, {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}),
        ({"train_sampling_strategy": "group_by_length", "per_device_train_batch_size": 1, "max_steps": 30}, {}),
    ],
    ids=["same_rows_a_step", "grouped_by_length"],
)
def test_it_goes_on_with_the_same_rows_in_a_later_epoch(tiny, settings, change):
    settings, after = SAVING | {"num_train_epochs": 2} | settings, 6 if change else 18
    whole = sft(tiny, ROWS, **settings | {"output_dir": "whole", "save_strategy": "no"})
    whole.train()
    killed(sft, tiny, ROWS, after, **settings | {"save_steps": after})
    resumed = sft(tiny, ROWS, **settings | change | {"save_strategy": "no"})
    resumed.train(resume_from_checkpoint=True)
    torch.testing.assert_close(weights_of(resumed.model), weights_of(whole.model), rtol=0, atol=1e-6)


def test_what_would_skip_or_repeat_rows_is_refused_by_name(tiny):
    killed(sft, tiny, ROWS)
    changes = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 2, "ignore_data_skip": True, "seed": 1}
    changes |= {"data_seed": 1, "train_sampling_strategy": "sequential", "group_by_prompt": True, "max_steps": 1}
    for key, value in (changes | {"learning_rate": 0.5}).items():
        with pytest.raises(SetupError, match=key):
            sft(tiny, ROWS, **SAVING | {key: value}).train(resume_from_checkpoint=True)
    with pytest.raises(SetupError, match="`train_dataset` has changed"):
        sft(tiny, [*ROWS[:-1], ROWS[0]], **SAVING).train(resume_from_checkpoint=True)
    noted = [row | {"note": "not trained on"} for row in ROWS]
    assert sft("out/checkpoint-2", noted, **SAVING).train(resume_from_checkpoint=True).global_step == 4


def test_a_base_or_a_reference_that_changed_in_memory_is_noticed(tiny):
    def load(shift=0.0):
        model = AutoModelForCausalLM.from_pretrained(tiny)
        model.model.norm.weight.data[3] += shift
        return model

    killed(sft, load(), ROWS, peft_config=lora())
    with pytest.raises(SetupError, match="base model has other weights"):
        sft(load(0.01), ROWS, peft_config=lora(), **SAVING).train(resume_from_checkpoint=True)
    killed(dpo, tiny, pairs(16), ref_model=load(), output_dir="pairs")
    with pytest.raises(SetupError, match="reference model"):
        dpo(tiny, pairs(16), ref_model=load(0.01), output_dir="pairs", **SAVING).train(resume_from_checkpoint=True)


@pytest.mark.parametrize(("row", "is_noticed"), [(45, True), (46, False)], ids=["last own token", "added token"])
def test_every_embedding_counts_but_those_of_added_tokens_which_may_start_at_random(tiny, row, is_noticed):
    def build(shift):
        model, tokenizer = make_model(vocab_size=47), make_tokenizer()
        tokenizer.add_tokens(["<new>"])
        model.get_input_embeddings().weight.data[row] += shift
        return sft(model, ROWS, processing_class=tokenizer, peft_config=lora(), max_steps=1, **SAVING)

    build(0).train()
    with pytest.raises(SetupError, match="base model has other weights") if is_noticed else nullcontext():
        assert build(0.01).train(resume_from_checkpoint=True).global_step == 1


@pytest.mark.parametrize("streamed", [False, True])
def test_a_command_names_the_data_or_model_that_changed_and_touches_nothing(capsys, streamed):
    Path("words").mkdir()
    write_jsonl("words/train.jsonl", ROWS)
    keys = training_keys(save_tiny_model("start"), train_file=None, dataset_name="words", dataset_streaming=streamed)
    keys |= {"max_steps": 4, "resume_from_checkpoint": True}
    interrupt("sft", **keys)
    before = contents()
    write_jsonl("words/train.jsonl", ROWS[::-1])
    save_tiny_model("start", seed=1)
    message = refusal(capsys, "sft", "--overwrite_output_dir", **keys)
    assert "`dataset_name`: words has changed" in message and "start has other weights" in message
    assert contents() == before
    write_jsonl("words/train.jsonl", ROWS)
    save_tiny_model("start")
    run("sft", **keys)
    run("sft", **keys | {"output_dir": "whole"})
    assert_same_weights("out", "whole")


def test_the_recipe_stays_that_of_the_model_until_a_longer_run_replaces_both(tiny, capsys):
    keys = training_keys(tiny, max_steps=2, save_strategy="steps", resume_from_checkpoint=True)
    run("sft", **keys)
    first = contents()
    for other in ({"overwrite_output_dir": True}, {"output_dir": "b", "resume_from_checkpoint": "out/checkpoint-2"}):
        assert "`loss_type` was 'nll'" in refusal(capsys, "sft", **keys | other, loss_type="gem")
    interrupt("sft", 1, **keys | {"max_steps": 4})
    assert all(contents()[name] == first[name] for name in ("model.safetensors", "resolved_recipe.yaml"))
    assert not record()["finished"]
    run("sft", **keys | {"max_steps": 4})
    assert yaml.safe_load(Path("out/resolved_recipe.yaml").read_text())["max_steps"] == 4
    assert record()["finished"] and record()["resumes"][0] == {"step": 2, "earlier": {"max_steps": 2}}


def test_a_run_of_the_first_release_resumes_with_the_checks_that_it_allows(tiny, capsys):
    keys = training_keys(tiny, resume_from_checkpoint=True)
    interrupt("sft", **keys)
    as_first_release_left_it()
    assert "gradient_accumulation_steps" in refusal(capsys, "sft", **keys, gradient_accumulation_steps=2)
    write_jsonl("rows.jsonl", ROWS[::-1])
    assert "rows.jsonl has changed" in refusal(capsys, "sft", **keys)
    write_jsonl("rows.jsonl", ROWS)
    run("sft", **keys)
    run("sft", **keys | {"output_dir": "whole"})
    assert_same_weights("out", "whole")
    assert record()["split_by_row"] and not record("whole")["split_by_row"]
