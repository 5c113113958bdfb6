"""`CoverageSFTTrainer`'s gradients against float64 and against stock TRL."""

import pytest
import torch
from datasets import Dataset
from tokenizers.processors import TemplateProcessing
from trl import SFTConfig, SFTTrainer

from tests.support import oracle
from tests.support.data import as_chat
from tests.support.models import CHAT_TEMPLATE, lora, make_tokenizer, save_tiny_model
from tests.support.supervised import ROWS, SETTINGS, TRUNCATION, float64_run
from tests.support.training import PLAIN, assert_same_steps, chunks, gradients_of, logged, sft
from trl_coverage import CoverageSFTConfig


@pytest.mark.parametrize("layout", [{}, {"padding_free": True, "max_length": None}], ids=["padded", "padding_free"])
@pytest.mark.parametrize("loss_type", SETTINGS)
def test_gradients_and_logs_equal_float64(tiny, loss_type, layout):
    trainer = sft(tiny, ROWS, loss_type=loss_type, **SETTINGS[loss_type], **layout)
    expected = float64_run(tiny, loss_type, **SETTINGS[loss_type])
    assert_same_steps(gradients_of(trainer), expected)

    weights = [step["weights"] for step in expected]
    if loss_type in ("truncr", "trunc", "lambda_pr"):
        assert 0.2 < torch.cat(weights).ne(0).double().mean() < 0.9, "the case must really drop tokens"
    for key, values in {
        "loss": [step["loss"] for step in expected],
        "nll": [step["nll"] for step in expected],
        "coverage/kept_fraction": [w.ne(0).double().mean() for w in weights],
        "coverage/weight_mean": [w.mean() for w in weights],
        "coverage/weight_max": [w.max() for w in weights],
        "coverage/effective_fraction": [w.mean() ** 2 / w.square().mean() for w in weights],
    }.items():
        assert logged(trainer, key) == pytest.approx([float(value) for value in values], rel=1e-4), key


@pytest.mark.parametrize("padding_free", [False, True])
@pytest.mark.parametrize("loss_type", SETTINGS)
def test_packed_rows_follow_their_sequences(tiny, loss_type, padding_free):
    layout = {"packing": True, "max_length": 96, "padding_free": padding_free, "per_device_train_batch_size": 2}
    trainer = sft(tiny, ROWS, loss_type=loss_type, **SETTINGS[loss_type], **layout)
    packed = []
    for row in trainer.train_dataset:
        ids, labels = (torch.tensor(row[key]).split(row["seq_lengths"]) for key in ("input_ids", "labels"))
        packed.append([(each.tolist(), (label != -100).tolist()) for each, label in zip(ids, labels, strict=True)])
    assert max(map(len, packed)) > 3
    steps = [[sequence for row in rows for sequence in row] for rows in chunks(packed, 2)]
    expected = oracle.train_sft(tiny, steps, PLAIN["learning_rate"], loss_type, **SETTINGS[loss_type])
    assert_same_steps(gradients_of(trainer), expected)


@pytest.mark.parametrize("share_prefixes", [False, True])
def test_gem_has_the_published_logit_gradient_after_its_warm_up(tiny, share_prefixes):
    settings = {"gem_beta": 0.6, "nll_warmup_steps": 1, "share_prefixes": share_prefixes}
    trainer = sft(tiny, ROWS[:8], loss_type="gem", num_train_epochs=2, learning_rate=0, **settings)
    expected = []
    for beta in (1, 0.6):
        model, sequences = oracle.load64(tiny), [oracle.encode(**row) for row in ROWS[:8]]
        for ids, supervised in sequences:
            logits = model(input_ids=torch.tensor([ids])).logits[0, :-1][supervised[1:]]
            targets = torch.eye(logits.size(1))[torch.tensor(ids)[supervised]]
            logits.backward(((logits / beta).softmax(1) - targets).detach() / sum(sum(each) for _, each in sequences))
        expected.append({name: parameter.grad for name, parameter in model.named_parameters()})
    assert_same_steps(gradients_of(trainer), expected)


@pytest.mark.parametrize(("batch", "accumulation"), [(4, 2), (2, 4), (1, 8)])
@pytest.mark.parametrize("loss_type", ["truncr", "c_div", "gem"])
def test_accumulation_does_not_change_the_gradient(tiny, loss_type, batch, accumulation):
    sizes = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": accumulation}
    trainer = sft(tiny, ROWS, loss_type=loss_type, **SETTINGS[loss_type], **sizes)
    assert_same_steps(gradients_of(trainer), float64_run(tiny, loss_type, **SETTINGS[loss_type]))


@pytest.mark.parametrize(
    ("loss_type", "settings"),
    [
        ("truncr", TRUNCATION | {"trunc_score": "sum"}),
        ("truncr", TRUNCATION | {"nll_warmup_steps": 2}),
        ("dft", {"nll_warmup_steps": 1}),
        ("c_div", {"c_div_alpha": 2, "max_token_weight": 30}),
    ],
)
def test_objective_options(tiny, loss_type, settings):
    trainer = sft(tiny, ROWS, loss_type=loss_type, **settings)
    assert_same_steps(gradients_of(trainer), float64_run(tiny, loss_type, **settings), tolerance=1e-3)


def two_turns(first, second):
    row = {"messages": [turn for each in map(as_chat, (first, second)) for turn in each["prompt"] + each["completion"]]}
    parts = [oracle.encode(f"<user>{each['prompt']}<assistant>", each["completion"]) for each in (first, second)]
    return row, (parts[0][0] + parts[1][0], parts[0][1] + parts[1][1])


def formats():
    plain = [oracle.encode(**row) for row in ROWS]
    whole = [(ids, [True] * len(ids)) for ids, _ in plain]
    chat = [oracle.encode(f"<user>{row['prompt']}<assistant>", row["completion"]) for row in ROWS]
    dialogues, dialogue_tokens = zip(*map(two_turns, ROWS, reversed(ROWS)), strict=True)
    tokenized = [{"input_ids": ids, "completion_mask": mask} for ids, mask in plain]
    stream = Dataset.from_list(ROWS).to_iterable_dataset()
    return {
        "text": ([{"text": row["prompt"] + row["completion"]} for row in ROWS], whole, {}),
        "prompt_too": (ROWS, whole, {"completion_only_loss": False}),
        "chat_completion": (list(map(as_chat, ROWS)), chat, {}),
        "assistant_only": (list(dialogues), list(dialogue_tokens), {"assistant_only_loss": True}),
        "tokenized": (tokenized, plain, {"completion_only_loss": True}),
        "stream": (stream, plain, {"max_steps": 4}),
    }


@pytest.mark.parametrize("name", formats())
def test_data_formats(tiny, name):
    rows, sequences, options = formats()[name]
    trainer = sft(tiny, rows, loss_type="lambda_pr", **SETTINGS["lambda_pr"], **options)
    assert_same_steps(gradients_of(trainer), float64_run(tiny, "lambda_pr", sequences, **SETTINGS["lambda_pr"]))


def test_tokens_are_counted_over_the_step_where_transformers_would_miscount():
    """GPT-2 has no recognised loss type, so transformers counts each row's first token, which is never predicted."""
    folder = save_tiny_model("gpt2", model_type="gpt2", resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
    rows, sequences, _ = formats()["text"]
    trainer = sft(folder, rows, loss_type="gold", per_device_train_batch_size=2, gradient_accumulation_steps=4)
    assert_same_steps(gradients_of(trainer), float64_run(folder, "gold", sequences))


@pytest.mark.parametrize("config", [CoverageSFTConfig, SFTConfig])
@pytest.mark.parametrize(
    "options",
    [{"loss_type": "nll"}, {"loss_type": "dft"}, {"bf16": True, "activation_checkpointing": True}, {"lora": True}],
    ids=str,
)
def test_stock_losses_equal_stock_trl_and_without_sharing_exactly(tiny, options, config):
    def build(**classes):
        settings = {key: value for key, value in options.items() if key != "lora"}
        adapter = lora() if "lora" in options else None
        return sft(tiny, ROWS, gradient_accumulation_steps=2, peft_config=adapter, **settings, **classes)

    sharing = {"share_prefixes": False} if config is CoverageSFTConfig else {}
    ours, stock = build(config=config, **sharing), build(trainer=SFTTrainer, config=SFTConfig)
    tolerance = 0 if sharing else 0.05 if "bf16" in options else 1e-5
    assert ours.train_dataset.to_dict() == stock.train_dataset.to_dict()
    assert_same_steps(gradients_of(ours), gradients_of(stock), tolerance)
    for key in ("loss", "entropy", "mean_token_accuracy", "num_tokens"):
        assert logged(ours, key) == pytest.approx(logged(stock, key), rel=10 * tolerance, abs=0)


@pytest.mark.parametrize("chat", [False, True])
def test_a_start_token_is_added_once_as_in_stock_trl(tiny, chat):
    tokenizer = make_tokenizer("<unk>" + CHAT_TEMPLATE)
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<unk> $A", special_tokens=[("<unk>", 1)])
    rows = [as_chat(row) if chat else row for row in ROWS[:4]]
    ours, stock = (
        sft(tiny, rows, processing_class=tokenizer, **kinds).train_dataset["input_ids"]
        for kinds in ({}, {"trainer": SFTTrainer, "config": SFTConfig})
    )
    assert list(ours) == list(stock) and [ids.count(1) for ids in ours] == [1] * 4
