"""Evaluation rows give the same prompts, references and answers however they were saved."""

import json

import numpy as np
import pytest

from tests.support.data import as_chat, write_jsonl
from tests.support.saved_files import SAVED, TEXTS, save, table
from trl_coverage.data.prompts import at_most, held_out_prompts, prompts_in_file
from trl_coverage.errors import SetupError

PROMPTS = [["prompt", "answers"], *([text, text] for text in TEXTS)]


@pytest.mark.parametrize("how", SAVED)
def test_prompts(how):
    prompts = prompts_in_file(save("a.csv", SAVED[how](PROMPTS)), {})
    assert [(each.content, each.aliases()) for each in prompts] == [(text, [text]) for text in TEXTS]


def test_what_is_skipped_is_counted(caplog):
    prompts = prompts_in_file(save("a.csv", "prompt,completion\na,b\n,\na,\n , \n"), {})
    assert prompts[0].references() == ["b"]
    assert "Skipped 2 empty row(s). The first is a.csv, line 3." in caplog.text
    assert "1 row(s) have an empty completion, which is no reference. The first is a.csv, line 4." in caplog.text


@pytest.mark.parametrize(
    "answers",
    [["O'Neal", "Shaq"], ["a long alias " * 5, 'another "one" ' * 5], ["a' 'b"], ["[0, 1]"], ["1945", "1946"]],
)
def test_aliases_survive_every_way_of_writing_a_list_into_a_cell(answers):
    cells = [json.dumps(answers), repr(answers), str(np.array(answers)), repr({"text": answers})]
    cells.append(repr({"text": np.array(answers, object), "answer_start": np.array([1], "int32")}))  # SQuAD's `to_csv`
    path = save("a.csv", table([["prompt", "answers"], *enumerate(cells)]))
    assert [each.aliases() for each in prompts_in_file(path, {})] == [answers] * 5


@pytest.mark.parametrize("cell", ["[1945, 1946]", "['a' ... 'z']", "{'text': array(['a', ..., 'z'], dtype=object)}"])
def test_a_cell_that_may_or_may_not_be_a_list_is_refused(cell):
    with pytest.raises(SetupError, match=r"a\.csv, line 2: .*JSON"):
        prompts_in_file(save("a.csv", table([["prompt", "answers"], ["q", cell]])), {})[0].aliases()


def test_stray_separators_and_quotes_never_pass_in_silence():
    assert len(prompts_in_file(save("a.csv", "prompt,note,note\na,,,\nb,,,\n"), {})) == 2
    for text, message in [
        ("prompt,text,note\na,b,\nHello, world,Hi,\n", "line 3: 4 fields"),
        ("prompt,prompt\na,b", "could be"),
    ]:
        with pytest.raises(SetupError, match=message):
            prompts_in_file(save("a.csv", text), {})
    with pytest.raises(SetupError, match="line 2: the quotes may be text"):
        prompts_in_file(save("a.tsv", 'prompt\ttext\na\t"b\nc\td"\n'), {})


def test_a_missing_value_is_neither_a_reference_nor_an_answer():
    rows = [
        {"prompt": "a", "references": ["b", None, np.nan], "answers": np.nan, "answer": [2.0, np.nan]},
        {"prompt": "c", "completion": np.nan},
        {"prompt": "d", "references": "", "completion": "e"},
    ]
    found = [(each.references(), each.aliases()) for each in prompts_in_file(write_jsonl("a.jsonl", rows), {})]
    assert found == [(["b"], ["2"]), ([], []), (["e"], ["e"])]


def test_a_conversation_is_a_prompt_up_to_its_last_answer():
    chat = as_chat({"prompt": "a", "completion": "b"})
    turns = [*chat["prompt"], *chat["completion"], *chat["prompt"]]
    answered = [*turns, {"role": "assistant", "content": "c"}]
    (prompt,) = held_out_prompts([{"messages": answered}, {"messages": turns}])
    assert (prompt.content, prompt.references(), len(prompt.rows)) == (turns, ["c"], 2)


def test_prompts_with_other_tools_stay_apart():
    rows = [as_chat({"prompt": "a"}) | {"tools": [{"name": name}]} for name in "fgf"]
    found = [(each.template_kwargs, len(each.rows)) for each in held_out_prompts(rows)]
    assert found == [({"tools": [{"name": "f"}]}, 2), ({"tools": [{"name": "g"}]}, 1)]


def test_a_choice_of_prompts_does_not_depend_on_their_order():
    prompts = held_out_prompts([{"prompt": text} for text in TEXTS])
    assert at_most(prompts, 3) == at_most(prompts[::-1], 5)[:3]


def test_only_a_label_of_false_makes_a_completion_no_reference_and_zeros_are_pointed_out(caplog):
    def references(*labels):
        rows = [
            {"prompt": "why?", "completion": text, "label": label} for text, label in zip("ab", labels, strict=True)
        ]
        return prompts_in_file(write_jsonl("rows.jsonl", rows), {})[0].references()

    assert references(True, False) == ["a"] and not caplog.text
    assert references(1, 0) == ["a", "b"] and "count as references" in caplog.text
