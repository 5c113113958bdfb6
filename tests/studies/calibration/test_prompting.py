"""How a question is put to the model and to the NLI model."""

import pytest

from trl_coverage.studies.calibration.prompting import Prompting, bare_question


@pytest.mark.parametrize(
    "prompt",
    [
        "Context: Is it so? Yes.\nQuestion: who won\nAnswer:",
        "Q: an example?\nA: yes\n\nQ: who won\nA:",
        "A passage.\n\nwho won\nAnswer:",
        "Question: who won? Context: " + "A long passage. " * 50,
        "who won?\nThey asked: is it over? It was.",
        "It left one question: why.\nwho won",
        "Q: an example?\nA: yes\nwho won?",
        [{"role": "system", "content": "Be brief?"}, {"role": "user", "content": "who won"}],
    ],
)
def test_the_bare_question(prompt):
    assert bare_question(prompt).rstrip("?") == "who won"


def test_few_shot_prompts():
    assert (
        Prompting("Q: {prompt}\nA:", False, [("{a}", " 1"), ("b", " 2")])("c")
        == "Q: {a}\nA: 1\n\nQ: b\nA: 2\n\nQ: c\nA:"
    )
    system, user = {"role": "system", "content": "s"}, lambda text: {"role": "user", "content": text}
    chat = Prompting("{prompt}?", True, [([system, user("a")], " 1")])
    assert chat([system, user("b")]) == [system, user("a?"), {"role": "assistant", "content": "1"}, user("b?")]
