"""Samples made elsewhere: in any order, and as other programs save them."""

import json
import random
from pathlib import Path

import pytest
from transformers import GenerationConfig

from tests.support.commands import run
from tests.support.data import write_jsonl
from tests.support.sweeps import QUESTIONS, fails, graded, lines, result, sweep, values

CITIES = ["Lyon", "Paris", "Nice", "Lille"]
TASKS = [{"task_id": f"Toy/{n}", "prompt": f"Quiz {n}?", "answers": ["Paris"]} for n in range(20)]


def scored(rows, **keys):
    file = rows if isinstance(rows, str) else write_jsonl("given.jsonl", rows)
    return sweep(samples_file=file, output_dir="scored", overwrite_output_dir=True, **keys)


def figures(outcome):
    """The temperature, the budget, precision and recall of the only setting."""
    (point,) = outcome["points"]
    return point["temperature"], outcome["budget"], *(point["figures"][n]["value"] for n in ("precision", "recall"))


def test_any_order_of_rows_gives_one_result():
    pets, chance = {"dog": 4, "cat": 3, "fish": 2, "tortoise": 1}, random.Random(0)
    rows = [
        {"prompt": "Pet?", "temperature": 1, "text": t} for t in chance.choices(list(pets), list(pets.values()), k=803)
    ]
    rows[5]["clusters"] = [{"count": n, "answers": [pet]} for pet, n in pets.items()]  # in one row only
    orders = [rows, sorted(rows, key=lambda row: row["text"]), chance.sample(rows, len(rows))]
    first, *others = (scored(each, num_samples=8, num_blocks=50) for each in orders)
    assert all(each == first for each in others)
    expected = sum(n / 10 * (1 - (1 - n / 10) ** 8) for n in pets.values())
    assert figures(first)[3] == pytest.approx(expected, abs=0.04)


def test_unused_samples_are_a_fair_choice_even_among_equal_texts():
    rows = [{"prompt": f"{p}", "temperature": 1, "text": "", "correct": n < 10} for p in range(200) for n in range(20)]
    first, second = (scored(each, num_samples=10) for each in (rows, rows[::-1]))
    assert first == second and figures(first)[2] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("prompts", [3, 24])
def test_a_sweeps_store_gives_its_figures_and_settings_in_any_form(keys, prompts):
    data = {"eval_file": write_jsonl("some.jsonl", QUESTIONS[:prompts])}
    drawn, (header, *rows) = sweep(**keys | data, top_k=20), lines("out/samples.jsonl")
    random.Random(0).shuffle(rows)
    Path("ranks").mkdir()
    write_jsonl("ranks/samples.jsonl", [header, *rows[::2]])
    write_jsonl("ranks/samples.rank1.jsonl", [header, *rows[1::2]])
    for form in ("out", "ranks", "ranks/samples.jsonl", [*rows, header], rows):
        again = scored(form, **data)
        assert (again["points"], again["comparison_key"]) == (drawn["points"], drawn["comparison_key"])
        assert (again["vllm"] == drawn["vllm"]) == (form is not rows) and "top_k=20" in drawn["vllm"]


def test_a_store_that_holds_more_gives_its_latest_sweeps_figures(keys):
    sweep(**keys | {"num_samples": 12})
    latest = sweep(**keys | {"num_samples": 1, "num_blocks": 6, "num_prompts": 21, "temperatures": [1]})
    assert scored("out/samples.jsonl", eval_file=keys["eval_file"])["points"] == latest["points"]


@pytest.mark.parametrize("form", ["chat", "text"])
def test_a_model_reads_a_store_in_the_format_that_drew_it(keys, form):
    keys |= {"eval_file": write_jsonl("alone.jsonl", [{"prompt": f"{n}?"} for n in range(3)]), "prompt_format": form}
    drawn = sweep(**keys | {"max_new_tokens": 3})["incoherence"]["points"]
    read = scored("out", model_name_or_path=keys["model_name_or_path"])["incoherence"]["points"]
    assert read[1]["means"] == pytest.approx(drawn[1]["means"], rel=1e-3, abs=1e-5)


def test_the_stores_of_two_sweeps_are_not_mixed(keys, capsys):
    sweep(**keys)
    sweep(**keys | {"seed": 1, "output_dir": "other"})
    both, data = lines("out/samples.jsonl") + lines("other/samples.jsonl"), {"eval_file": keys["eval_file"]}
    assert "another `seed`" in fails(capsys, samples_file=write_jsonl("a.jsonl", both), **data)
    bare = write_jsonl("b.jsonl", [row for row in both if "text" in row])
    assert "one `sample_index`" in fails(capsys, samples_file=bare, **data)


def test_only_the_temperature_of_outside_samples_is_served():
    outcome = scored([task | {"generations": CITIES} for task in TASKS], temperatures=[0.8])
    written = json.loads(Path("scored/generation_config.json").read_text())
    assert outcome["vllm"] == "SamplingParams(temperature=0.8, max_tokens=None)"
    assert written.keys() - {"transformers_version"} == {"do_sample", "temperature"}


def test_noveltybench_is_one_setting_of_unknown_temperature(capsys):
    Path("bench").mkdir()
    for name in ("generations", "partitions", "scores"):
        write_jsonl(f"bench/{name}.jsonl", [{"id": "a", "prompt": t["prompt"], "generations": CITIES} for t in TASKS])
    run("sweep", samples_file="bench", eval_file=write_jsonl("tasks.jsonl", TASKS), output_dir="out")
    assert figures(result()) == (None, 4, 0.25, 1) and result()["recommended_temperature"] is None
    assert "SamplingParams" not in capsys.readouterr().out and not Path("out/generation_config.json").exists()


def test_humaneval_with_its_verdicts_or_with_its_problems():
    rows = [{"task_id": task["task_id"], "completion": city} for task in TASKS for city in CITIES]
    judged = [row | {"passed": row["completion"][0] == "L", "error": "AssertionError"} for row in rows]
    assert figures(scored(judged)) == (None, 4, 0.5, 1)
    outcome = scored(rows, eval_file=write_jsonl("tasks.jsonl", TASKS))
    assert figures(outcome) == (None, 4, 0.25, 1) and outcome["examples"][0]["prompt"].startswith("Quiz")


@pytest.mark.parametrize(
    "columns",
    [
        [{"completion": [{"role": "assistant", "content": city}]} for city in CITIES],
        [{"Response": city, "completion": "Paris"} for city in CITIES] + [{"Response": None, "error": "timeout"}],
        [{"outputs": [{"text": city, "finish_reason": "stop"} for city in CITIES]}],
        [{"responses": ["?"] * 4, "correct": [False, True, False, False]}],
    ],
    ids=range(4),
)
def test_other_names_and_forms_of_the_text(columns):
    assert figures(scored([task | each for task in TASKS for each in columns])) == (None, 4, 0.25, 1)


def test_a_bare_id_is_no_prompt(capsys):
    rows = [{"id": n, "query": "Quiz?", "text": "a", "correct": True} for n in range(20)]
    assert "found no prompt" in fails(capsys, samples_file=write_jsonl("a.jsonl", rows))


def logged(n, texts, name="none", verdict=0.0, **settings):
    return {
        **{"doc_id": n, "doc": {"question": f"Quiz {n}?", "answer": 2}, "target": "Paris", "filter": name},
        "arguments": {"gen_args_0": {"arg_0": f"Q: Quiz {n}?\nA:", "arg_1": {"until": ["\n"], **settings}}},
        **{"resps": [texts], "filtered_resps": texts[:1], "metrics": ["exact_match"], "exact_match": verdict},
    }


def test_the_harness_repeats_responses_for_each_filter():
    rows = [logged(n, CITIES, name, temperature=0.2) for name in ("first", "majority") for n in range(20)]
    assert figures(scored(rows)) == (0.2, 4, 0.25, 1)
    assert figures(scored(rows * 2, eval_file=write_jsonl("tasks.jsonl", TASKS))) == (0.2, 8, 0.25, 1)


def test_the_harness_verdict_holds_unless_its_filters_differ(capsys):
    strict, loose = ([logged(n, ["Lyon"], f"{v}", v, do_sample=False) for n in range(20)] for v in (0.0, 1.0))
    assert figures(scored(loose)) == (0, 1, 1, 1)
    assert figures(scored(loose + strict)) == figures(scored(strict + loose)) == (0, 1, 0, 0)
    likelihoods = loose[0] | {"arguments": [["Q", " yes"], ["Q", " no"]], "resps": [[[-1, False]], [[-2, False]]]}
    assert "generate_until" in fails(capsys, samples_file=write_jsonl("a.jsonl", [likelihoods]))


def test_a_batch_jobs_replies_are_joined_to_its_requests(capsys):
    def choice(text, reason="stop"):
        return {"message": {"role": "assistant", "content": text}, "finish_reason": reason}

    choices = [choice("Paris"), choice("Lyon"), choice("Nice"), choice(None, "length"), choice("Par", "abort")]
    responses = [{"choices": choices}, {"status_code": 200, "body": {"choices": choices}}] * 9
    responses += [{"status_code": 400, "body": None}, None]
    replies = [
        {"id": "vllm-1", "custom_id": task["task_id"], "response": response, "error": None if response else "expired"}
        for task, response in zip(TASKS, responses, strict=True)
    ]
    bodies = [{"messages": [{"role": "user", "content": task["prompt"]}], "temperature": 0.7} for task in TASKS]
    requests = [{"custom_id": task["task_id"], "body": body} for task, body in zip(TASKS, bodies, strict=True)]
    outcome = scored(replies, eval_file=write_jsonl("tasks.jsonl", TASKS))
    assert figures(outcome) == (None, 4, 0.25, 1) and outcome["points"][0]["figures"]["cut_off"]["value"] == 0.25
    assert "20 replies were aborted or failed, and are no samples. That leaves out 2 prompts." in outcome["notes"]

    answered = write_jsonl("answered.jsonl", [each | {"answers": ["Paris"]} for each in requests])
    assert figures(scored(replies, eval_file=answered)) == (0.7, 4, 0.25, 1)
    Path("job").mkdir()
    write_jsonl("job/input.jsonl", requests)
    write_jsonl("job/output.jsonl", replies)
    assert figures(scored("job", eval_file="tasks.jsonl")) == (0.7, 4, 0.25, 1)
    assert "'Toy/0' as its `custom_id`" in fails(
        capsys, samples_file="job/output.jsonl", eval_file=write_jsonl("others.jsonl", QUESTIONS)
    )


def test_a_graded_file_needs_no_model():
    rows = graded(lambda _, t, n: n < (3 if t < 1 else 1))
    run("sweep", samples_file=write_jsonl("samples.jsonl", rows), output_dir="out")
    assert (values("precision"), values("pass_at_2"), values("recall")) == ([0.75, 0.25], [1, 0.5], [1, 1])
    assert GenerationConfig.from_pretrained("out").temperature == 0.2

    lines = [f"{row['prompt']};{row['temperature']};{row['text']};{str(row['correct']).upper()}" for row in rows]
    Path("samples.csv").write_text("\r\n".join(["Prompt;Temperature;Text;Correct", *lines]))
    assert sweep(samples_file="samples.csv", output_dir="csv")["points"] == result()["points"]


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


def test_a_models_name_is_no_system_prompt_and_two_models_are_not_pooled(capsys):
    rows, data = [task | {"generations": CITIES} for task in TASKS], {"eval_file": write_jsonl("tasks.jsonl", TASKS)}
    named = [row | {"system": "org/model-7b"} for row in rows]
    assert scored(named) == scored(rows) and scored(named, **data) == scored(rows, **data)
    assert scored([row | {"system": "Be brief."} for row in rows])["examples"][0]["prompt"].startswith("system: Be")
    both = write_jsonl("both.jsonl", named + [row | {"system": "gpt-4o"} for row in rows])
    assert "line 21: `system` names several models" in fails(capsys, samples_file=both)


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        (lambda n: {"Prompt": f"{n}"}, {}),
        (lambda n: {"question": f"{n}"}, {"prompt_column": "Question"}),
        (lambda n: {"instruction": "Add one.", "input": f"{n}"}, {}),
        (lambda n: {"prompt": "Hello", "system": f"You are agent {n}."}, {}),
        (lambda n: {"task_id": n}, {}),
    ],
    ids=range(5),
)
def test_rows_that_differ_in_any_part_of_the_prompt_stay_apart(columns, keys):
    rows = [columns(n) | {"text": "a", "correct": True} for n in range(20) for _ in range(2)]
    outcome = scored(rows, **keys)
    assert (outcome["budget"], outcome["num_prompts"]["test"]) == (2, 10)


def test_a_verifier_gets_the_columns_of_a_prompts_fullest_row_in_any_order():
    Path("check.py").write_text("def f(completions, wanted, **_): return [a == b for a, b in zip(completions, wanted)]")
    rows = [
        {"prompt": task["prompt"], "id": n, "text": city, "wanted": "Paris" if n == 2 else None}
        for task in TASKS
        for n, city in enumerate(CITIES)
    ]
    for order in (rows, rows[::-1]):
        assert figures(scored(order, verifier="check.py:f")) == (None, 4, 0.25, 1)
