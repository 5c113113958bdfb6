"""`trl-coverage calibrate`, and answering with what it saved."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter
from scipy.optimize import minimize_scalar
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from transformers import (
    AutoModelForCausalLM,
    LlamaTokenizer,
)

from tests.support.commands import run, write_recipe
from tests.support.data import write_jsonl
from tests.support.models import make_tokenizer, save_tiny_model, save_trained_adapter
from tests.support.quiz import QUIZ, quiz_keys, study
from tests.support.sweeps import lines
from tests.support.wandb_file import offline_runs
from trl_coverage import CalibrationConfig, calibrate, load_calibrated, sample
from trl_coverage.cli.main import main
from trl_coverage.data.files import numbered
from trl_coverage.data.prompts import gather_prompts
from trl_coverage.errors import SetupError
from trl_coverage.sampling.likelihood import answer_tokens
from trl_coverage.sampling.local import sampler
from trl_coverage.studies.calibration.abstention import abstention_steps
from trl_coverage.studies.calibration.gold import GoldPicker
from trl_coverage.studies.calibration.prompting import Prompting
from trl_coverage.studies.calibration.questions import split_questions

TOKENIZER = make_tokenizer()


@pytest.fixture
def keys(tiny, monkeypatch):
    monkeypatch.setattr("trl_coverage.core.intervals.RESAMPLES", 100)
    return quiz_keys(str(shutil.copytree(tiny, "model")))


def calibrated(**keys):
    return calibrate(CalibrationConfig(**keys))


def splits_of(keys, rows=QUIZ):
    return split_questions(gather_prompts(numbered(rows, "rows")), CalibrationConfig(**keys))


@pytest.mark.parametrize("form", ["text", "shots", "chat", "generate"])
def test_the_fit_is_the_optimum_of_plain_teacher_forcing(keys, monkeypatch, form):
    model = AutoModelForCausalLM.from_pretrained("model")
    greedy = sample(model, TOKENIZER, [row["prompt"] for row in QUIZ], temperatures=[0], max_new_tokens=4)
    rows = [row | {"completion": f"{each.text.strip()}a"} for row, each in zip(QUIZ, greedy, strict=True)]
    keys |= {"eval_file": write_jsonl("rows.jsonl", rows), "as_chat": form == "chat", "fit_loss": "nll"}
    keys |= {"num_shots": 3 * (form == "shots")}
    if form == "generate":
        monkeypatch.setattr(sampler, "has_plain_cache", lambda _: False)
    logits, gold, endings = [], [], torch.tensor(TOKENIZER("<eos>\n")["input_ids"])
    for question in splits_of(keys, rows).fit:
        prompt = f"<user>{question.source.content}<assistant>" if form == "chat" else question.prompt.content
        start, answer = TOKENIZER([prompt, question.completion])["input_ids"]
        logits += model(torch.tensor([start + answer])).logits[0, len(start) - 1 :].detach().double()
        gold += [*answer, endings[logits[-1][endings].argmax()]]
    loss = torch.nn.CrossEntropyLoss()
    best = minimize_scalar(lambda t: loss(torch.stack(logits) / t, torch.tensor(gold)).item(), bounds=(0.1, 10)).x
    assert calibrated(**keys)["tau"] == pytest.approx(best, rel=5e-3)
    assert 0.2 < best < 9


@pytest.mark.parametrize(("ending", "first"), [("<|assistant|>\n", "P"), ("[/INST]", "▁P")])
def test_gold_tokens_are_those_that_a_sentencepiece_chat_model_would_write(ending, first):
    pieces = ["<unk>", "<s>", "</s>", "▁", "▁P", "\n", *"Parisq<|tn>[/INST]"]
    tokenizer = LlamaTokenizer(vocab={each: at for at, each in enumerate(dict.fromkeys(pieces))}, merges=[("▁", "P")])
    reply = "{% if messages[1] %}" + " " * (ending == "[/INST]") + "{{ messages[1].content }}{% endif %}"
    tokenizer.chat_template = f"{{{{ messages[0].content + {ending!r} }}}}{reply}"
    rows = [{"prompt": "q" * n, "answers": ["Paris"]} for n in range(1, 9)]
    question = splits_of({"prompt_format": "chat"}, rows).fit[0]
    assert tokenizer.convert_ids_to_tokens(answer_tokens(tokenizer, question.prompt, question.completion)) == [
        first,
        *"aris",
    ]


def test_a_templates_ending_is_set_off_from_the_answer_and_a_long_stop_string_can_end_it(tiny):
    assert splits_of({"prompt_template": "{prompt}\nanswer:"}).fit[0].completion[0] == " "
    assert GoldPicker(TOKENIZER, ("\nquestion",), {}).stopping == set(TOKENIZER("\n")["input_ids"])


def test_the_figures_follow_from_the_samples(keys):
    found, splits = calibrated(**keys, measure="e_sc"), splits_of(keys)
    model = AutoModelForCausalLM.from_pretrained("model")

    def majority(questions, tau):
        """At one token an answer, each distinct text is a cluster; spaces and end tokens are all the empty answer."""
        for each in questions:
            drawn = sample(model, TOKENIZER, [each.prompt.content], temperatures=[tau], num_samples=6, max_new_tokens=1)
            texts = [each.text.strip() for each in sorted(drawn, key=lambda each: -each.logprob)]
            answer = max(texts, key=texts.count)
            yield texts.count(answer) / 6, answer in each.aliases

    assert [each["name"] for each in found["methods"]] == [
        "fitted",
        "fitted, isotonic",
        "τ = 1",
        "τ = 0.5",
        "τ = 1, isotonic",
    ]
    for method, tau in zip(found["methods"], [found["tau"], found["tau"], 1, 0.5, 1], strict=True):
        confidence, correct = zip(*majority(splits.test, tau), strict=True)
        if "isotonic" in method["name"]:
            fitted = IsotonicRegression(out_of_bounds="clip").fit(*zip(*majority(splits.validation, tau), strict=True))
            confidence = fitted.predict(confidence).round(9)
        expected = [np.mean(correct), brier_score_loss(correct, confidence), roc_auc_score(correct, confidence)]
        assert [method["figures"][name]["value"] for name in ("accuracy", "brier", "auroc")] == pytest.approx(expected)
    assert len(found["measures"]) == 3 * 7
    brier = [method["figures"]["brier"]["value"] for method in found["methods"]]
    gaps = [method["saved_minus_this"]["brier"]["value"] for method in found["methods"][1:]]
    assert gaps == pytest.approx([brier[0] - each for each in brier[1:]])

    prompts = [each.prompt.content for each in splits.test]
    greedy = sample(model, TOKENIZER, prompts, temperatures=[0], max_new_tokens=1)
    assert found["greedy_accuracy"] == pytest.approx(np.mean([s.text.strip() in QUIZ[0]["answers"] for s in greedy]))
    confidence, correct = map(np.array, zip(*majority(splits.validation, found["tau"]), strict=True))
    assert found["fits"][found["loss"]]["brier"] == pytest.approx(brier_score_loss(correct, confidence))
    drawn = sample(model, TOKENIZER, prompts, temperatures=[found["tau"]], num_samples=6, max_new_tokens=1, stop="\n")
    cut_off = np.mean([each.finish_reason == "length" for each in drawn])
    assert any(note.startswith(f"{cut_off:.0%} of the samples reached") for note in found["notes"])
    # The promise is made on validation, by group, and shared between the two losses.
    steps = abstention_steps(confidence.round(12), correct, [each.group for each in splits.validation], candidates=2)
    assert load_calibrated("out").saved.thresholds == steps


def test_splits_keep_groups_apart_whatever_the_order_and_examples_leave_the_fit(keys):
    splits, turned = splits_of(keys | {"num_shots": 3}), splits_of(keys | {"num_shots": 3}, QUIZ[::-1])
    parts = [splits.fit, splits.validation, splits.test]
    assert list(map(len, parts)) == [12, 15, 30] and sum(len({each.group for each in part}) for part in parts) == 12
    assert [each.prompt.id for each in splits.test] == [each.prompt.id for each in turned.test]
    shown = {prompt for prompt, _ in splits.prompting.examples}
    assert len(shown) == 3 and not shown & {each.source.content for part in parts for each in part}


def test_a_stray_kind_of_space_makes_no_new_group(keys):
    rows = [row | {"topic": row["topic"].replace("t", "t\u00a0" if n < 30 else "t  ")} for n, row in enumerate(QUIZ)]
    assert len({each.group for each in splits_of(keys, rows)}) == 12


def test_examples_that_call_a_tool_are_saved_and_read_back(keys):
    call = {"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {}}}]}
    turns = [{"role": "user", "content": "u", "name": "me"}, call, {"role": "tool", "content": "t"}]
    rows = [row | {"prompt": [*turns, {"role": "user", "content": row["prompt"]}]} for row in QUIZ]
    prompting = splits_of(keys | {"num_shots": 1}, rows).prompting
    stored = TypeAdapter(Prompting)
    assert stored.validate_json(stored.dump_json(prompting)) == prompting


def test_the_test_split_has_no_say(keys):
    tested = {each.source.content for each in splits_of(keys).test}
    changed = [row | {"completion": "z", "answers": ["z"]} if row["prompt"] in tested else row for row in QUIZ]
    first = calibrated(**keys, isotonic=True)
    second = calibrated(**keys | {"eval_file": write_jsonl("b.jsonl", changed), "output_dir": "b"}, isotonic=True)
    assert Path("out/calibration.json").read_text() == Path("b/calibration.json").read_text()
    assert first["methods"] != second["methods"]


@pytest.mark.parametrize("more", [{"measure": "l_sc"}, {"isotonic": True, "as_chat": True, "num_shots": 2}])
def test_the_loaded_object_answers_and_abstains_as_the_test_split_did(keys, more):
    keys |= more | {
        "max_error_rate": 0.9,
        "validation_fraction": 0.5,
        "fit_loss": "nll",
        "group_column": None,
        "model_name_or_path": save_trained_adapter("model", "adapter"),
    }
    found, prompts = calibrated(**keys), [each.source.content for each in splits_of(keys).test]
    shutil.move("adapter", "moved")
    shutil.copy("out/calibration.json", "moved")
    model, threshold = load_calibrated("moved"), found["abstention"]["validation"]["threshold"]
    answers = model.answer_all(prompts)
    for (answer, confidence, alternatives), tested in zip(answers, found["answers"], strict=True):
        assert confidence == pytest.approx(tested["confidence"], abs=1e-4)
        assert (alternatives[0][0] if answer is None else answer) == tested["answer"]
        assert (answer is None) == (confidence < threshold)
    answered = np.mean([each.answer is not None for each in answers])
    assert answered == pytest.approx(found["abstention"]["test"]["coverage"]["value"])
    model.threshold = np.median([each.confidence for each in answers])
    assert [each.answer is None for each in model.answer_all(prompts)] == [c < model.threshold for _, c, _ in answers]
    with pytest.raises(SetupError, match="one for each of the 2 prompts"):
        model.answer_all(prompts[:2], "ab")
    model.abstain_at(None)
    assert model(prompts[0]).answer == found["answers"][0]["answer"]
    if "isotonic" not in more:
        assert model(prompts[0]).confidence + sum(c for _, c in model(prompts[0]).alternatives) == pytest.approx(1)


def test_with_a_real_nli_model(keys, nli, capsys):
    keys |= {"clustering": "entailment", "grader": "entailment", "nli_model": nli, "num_prompts": 8, "num_samples": 3}
    keys |= {"group_column": None, "answers_column": "completion", "question_column": "prompt"}
    found = calibrated(**keys)
    question, before = splits_of(keys).test[0].source.content, lines("out/memo.jsonl")
    model = load_calibrated("out")
    with pytest.raises(SetupError, match="Also pass"):
        model(question)
    assert model(question, question).confidence == pytest.approx(found["answers"][0]["confidence"], abs=1e-4)
    assert calibrated(**keys) == found and lines("out/memo.jsonl") == before


def test_all_wrong_gives_undefined_in_the_terminal_the_page_and_wandb(keys, capsys, wandb_folder):
    rows = [row | {"answers": ["<b>never</b>"]} for row in QUIZ]
    run("calibrate", **keys | {"eval_file": write_jsonl("hard.jsonl", rows)}, max_error_rate=0.1, report_to="wandb")
    assert all(each["figures"]["auroc"] is None for each in [*study()["methods"], *study()["measures"]])
    printed, page = capsys.readouterr().out, Path("out/report.html").read_text()
    assert "undefined" in printed and "sits at the edge" in printed and "always abstains" in printed
    assert "undefined" in page and "&lt;b&gt;never" in page and page.count("data:image/svg") == 2
    [logged] = offline_runs(wandb_folder)
    assert logged.table("out calibration/Calibration on the test split")[0]["AUROC"] == "undefined"
    with pytest.warns(UserWarning, match="every answer is withheld"):
        assert load_calibrated("out")("3?").answer is None


def test_a_reward_function_grades(keys):
    Path("mine.py").write_text(
        "def vowel(completions, **_):\n    return [each in list('aeiou') for each in completions]"
    )
    answers = calibrated(**keys, grader="mine.py:vowel")["answers"]
    assert [each["correct"] for each in answers] == [each["answer"] in list("aeiou") for each in answers]


def test_a_calibration_never_outlives_its_weights(keys):
    calibrated(**keys)
    calibrated(**keys, max_error_rate=0.9)
    assert json.loads(Path("out/calibration.json").read_text())["max_error_rate"] == 0.9
    assert json.loads(Path("out/earlier/1/calibration.json").read_text())["max_error_rate"] is None
    shutil.copy("out/calibration.json", "model")
    save_tiny_model("model", seed=1)
    for path in ("model", "out/calibration.json"):
        with pytest.raises(SetupError, match="other weights"):
            load_calibrated(path)
    assert calibrated(**keys | {"output_dir": "third"})["tau"] == load_calibrated("third").tau


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"group_column": "title"}, "line .*no value for `title`"),
        ({"group_column": "answers"}, "in 1 groups"),
        ({"max_new_tokens": 3000}, "line .*exceed the model's"),
        ({"num_shots": 15}, "more than `num_shots`"),
        ({"num_samples": 1000}, "from 2 to 200"),
        ({"fit_fraction": 0.8}, "together below 1"),
        ({"prompt_template": "Q:"}, "must hold {prompt}"),
        ({"grader": "f1"}, "`grader` must be"),
        ({"clustering": "entailment", "nli_model": "model"}, "is no NLI model"),
        ({"measure": "sc"}, "must be one of e_sc"),
    ],
)
def test_bad_keys_are_refused_before_any_work(keys, change, message):
    with pytest.raises(SetupError, match=message):
        calibrated(**keys | change)
    assert main(["calibrate", "--config", write_recipe("recipe.yaml", **keys | change)]) == 2
    assert not list(Path().glob("out/*"))
