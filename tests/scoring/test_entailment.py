"""Clustering short answers by what they entail."""

import shutil
from pathlib import Path

import pytest
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
)

from trl_coverage.errors import SetupError
from trl_coverage.scoring.clusters import cluster_answers
from trl_coverage.scoring.entailment import Entailment
from trl_coverage.scoring.graders import grade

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
