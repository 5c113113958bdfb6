"""Clustering and grading short answers."""

import shutil
from pathlib import Path

import pytest
from transformers import AutoConfig, AutoModelForSequenceClassification

from benchmarks.graders import agreement, halves
from tests.support.data import shared_file
from trl_coverage.errors import SetupError
from trl_coverage.scoring.clusters import cluster_answers
from trl_coverage.scoring.entailment import Entailment
from trl_coverage.scoring.graders import grade
from trl_coverage.studies.calibration.prompting import Prompting, bare_question

CAPITAL = "What is the capital of France?"
ANSWERS = ["Paris", " paris.", "Lyon", "It is Paris", "", "It is Lyon"]


def test_a_real_model_links_paraphrases(nli):
    assert cluster_answers([(CAPITAL, ANSWERS)], Entailment(nli)) == [[0, 0, 1, 0, 2, 1]]
    assert cluster_answers([(CAPITAL, ANSWERS)], None) == [[0, 0, 1, 2, 3, 4]]
    items = [("Which country is Boston in?", answer, ["USA"]) for answer in ("the United States", "Canada", "")]
    assert grade(items, "entailment", Entailment(nli)) == [True, False, False] and not any(grade(items, "overlap"))


def test_what_the_nli_model_cannot_read_is_refused_or_linked_to_nothing(nli):
    entails, said = Entailment(nli), "Well, let me think about that. " * 40
    entails.check_language([CAPITAL, "Who wrote Emma?"] * 20, ["π", "Beyoncé", "sternocleidomastoid"] * 30)
    with pytest.raises(SetupError, match="Париж"):
        entails.check_language([CAPITAL], ["Париж"])
    for question in ("Какая столица Франции?", "法国的首都是哪里", "Wer hat diesen berühmten Roman geschrieben?"):
        with pytest.raises(SetupError, match="cannot read the language"):
            entails.check_language([question] * 10)
    assert cluster_answers([(CAPITAL, ["Париж", "Лион", "巴黎", "里昂", "париж"])], entails) == [[0, 1, 2, 3, 0]]
    with pytest.raises(SetupError, match="too long"):
        cluster_answers([(CAPITAL, [said + "Paris", said + "Lyon"])], entails)


def test_the_entailment_label_is_read_from_the_config(nli):
    model, order = AutoModelForSequenceClassification.from_pretrained(nli), [2, 0, 1]
    model.classifier.weight.data, model.classifier.bias.data = (
        model.classifier.weight[order],
        model.classifier.bias[order],
    )
    model.config.id2label = {new: model.config.id2label[old].upper() for new, old in enumerate(order)}
    shutil.copytree(nli, "turned", ignore=shutil.ignore_patterns("*.safetensors"))
    model.save_pretrained("turned")
    assert cluster_answers([(CAPITAL, ANSWERS)], Entailment("turned")) == [[0, 0, 1, 0, 2, 1]]
    AutoConfig.for_model("bert", id2label={0: "not_entailment", 1: "LABEL_1"}).save_pretrained("unnamed")
    with pytest.raises(SetupError, match="must name one entailment label"):
        Entailment("unnamed")
    shutil.rmtree(Path("turned"))


def test_clusters_are_the_components_of_two_way_links_among_distinct_answers():
    holds, calls = {"bc", "cb", "cd", "dc", "be", "fb"}, []

    def entails(claims):
        calls.append(claims)
        return [granted + following in holds for _, granted, following in claims]

    assert cluster_answers([("?", list("dbbfecb")), ("?", ["x", "X."])], entails) == [[0, 0, 0, 1, 2, 0, 0], [0, 0]]
    assert list(map(len, calls)) == [10, 3]


@pytest.mark.parametrize(
    ("answer", "alias", "verdict"),
    [
        ("It was in 1969.", "1969", True),
        ("Armstrong", "Neil Armstrong", True),
        ("Armstrong, Neil", "Neil Armstrong", True),
        ("the moon", "the moon", True),
        ("the", "the Eagle", False),
        ("the moon", "a moon rocket", False),
        ("19", "1969", False),
        ("-3", "3", False),
        ("", "1969", False),
    ],
)
def test_the_overlap_grader(answer, alias, verdict):
    assert grade([("Who landed on the moon?", answer, ["other", alias])], "overlap") == [verdict]


@pytest.mark.parametrize(
    ("question", "alias", "right", "wrong"),
    [
        ("What is the capital of Mexico?", "Mexico City", "It is Mexico City", "Kansas City"),
        ("Which vitamin is in carrots?", "Vitamin A", "They have vitamin A.", "Vitamin C"),
        ("Which is larger, Jupiter or Mars?", "Jupiter", "Jupiter.", "Mars is larger than Jupiter"),
        ("What is 6 - 3?", "3", "3", "6 - 3 = 4"),
    ],
)
def test_words_of_the_question_never_make_a_wrong_answer_right(question, alias, right, wrong):
    assert grade([(question, right, [alias]), (question, wrong, [alias])], "overlap") == [True, False]


def test_the_default_grader_agrees_with_people_on_questions_it_was_not_chosen_on():
    rows = halves(shared_file("nq301_judgments.jsonl"))["test"]
    (ours, false_accepts, _), exact = agreement(rows, "overlap")[:, 0], agreement(rows, "exact_match")[0, 0]
    assert ours > exact + 0.1 and false_accepts < 0.1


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
