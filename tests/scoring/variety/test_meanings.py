"""Classes of meaning, with the real models and with made-up geometry."""

import random

import numpy as np
import pytest

from tests.support.answers import CAPITAL, DIFFERENT, FRIDGE, LONG_REWORDED, OFF_TOPIC, PET, REWORDED
from trl_coverage.scoring.embedding import Embedder
from trl_coverage.scoring.entailment import Entailment, Relation
from trl_coverage.scoring.variety.figures import UNSOUND, variety_figures
from trl_coverage.scoring.variety.meanings import Answers, group_by_meaning


@pytest.fixture(scope="module")
def group(minilm, nli):
    embed, relate = Embedder(minilm), Entailment(nli).relations
    return lambda *answers: group_by_meaning([Answers(f"{PET} {CAPITAL}", each) for each in answers], embed, relate)


def test_the_worked_example(group):
    (classes,) = group(["dog", "a dog", "Dog.", "cat"])
    assert classes == [0, 0, 0, 1]
    assert variety_figures(np.array([*classes, UNSOUND])) == {"sound": 0.8, "distinct": 2, "top_share": 0.75}
    assert variety_figures(np.array([0, UNSOUND])) == {"sound": 0.5, "distinct": 1}
    assert variety_figures(np.array([UNSOUND])) == {"sound": 0, "distinct": 0}


def test_rewording_earns_nothing_and_one_changed_word_can_earn_all(group):
    assert [len(set(each)) for each in group(*REWORDED.values())] == [1, 1, 1]
    assert [len(set(each)) for each in group(*DIFFERENT.values())] == [8, 8]
    assert group(["It is safe.", "It is not safe."], [], ["The number is 7.", "The number is 42."])[::2] in (
        [[a, 1 - a], [b, 1 - b]] for a in (0, 1) for b in (0, 1)
    )


def test_neighbours_in_a_list_are_different_answers(group):
    days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
    lists = [[*"0123456789"], [f"I pick {n}." for n in range(40, 50)], days, ["7", "7.0", "I pick 7.", "It is 7"]]
    assert [len(set(each)) for each in group(*lists)] == [10, 10, 7, 1]


def test_the_order_of_the_answers_plays_no_part(group):
    answers = [*REWORDED[CAPITAL][:5], *DIFFERENT[CAPITAL][:4], "nairobi", *REWORDED[FRIDGE][:3]]
    orders = [random.Random(seed).sample(answers, len(answers)) for seed in range(3)]
    first, *others = (dict(zip(own, classes, strict=True)) for own, classes in zip(orders, group(*orders), strict=True))
    assert others == [first, first] and len(set(first.values())) == 5


def test_a_long_answer_is_read_to_its_end(group):
    opening = " ".join(f"{each} This was on day {day}." for day in range(4) for each in OFF_TOPIC)
    endings = [*DIFFERENT[CAPITAL][:3], REWORDED[CAPITAL][-1]]
    (classes,) = group([f"{opening} {each}" for each in endings])
    assert len(opening.split()) > 300 and classes[0] == classes[3] and len(set(classes)) == 3


def test_long_answers_go_by_what_they_say_and_not_by_the_question_that_they_restate(minilm, nli):
    asked = "What is the first thing to check when your car will not start in the morning?"
    opening = "The first thing to check when your car will not start in the morning is"
    restated = [
        f"{opening} the battery. Look for rust on the two terminals, measure its voltage, and try a set of jump leads.",
        f"{opening} the fuel. The gauge can stick, so listen for the pump and pour a can of petrol into the tank.",
        f"{opening} the key. An immobiliser will not recognise a damaged fob, so fetch your spare one from the house.",
    ]
    answers = [Answers(asked, restated), Answers("How can I sleep better?", LONG_REWORDED)]
    assert [len(set(each)) for each in group_by_meaning(answers, Embedder(minilm), Entailment(nli).relations)] == [3, 1]


def on_a_circle(texts):
    """An answer is as many letters as its angle has hundredths of a degree."""
    angles = np.radians([len(text) / 100 for text in texts])
    return np.column_stack([np.cos(angles), np.sin(angles)])


def test_unlike_answers_are_not_chained_through_those_between_them():
    angles = range(0, 181, 10)
    (classes,) = group_by_meaning(
        [Answers("", ["x" * (100 * each + 1) for each in angles])],
        on_a_circle,
        lambda pairs: [Relation.NEITHER] * len(pairs),
    )
    spans = [np.ptp(np.compress(np.equal(classes, each), angles)) for each in set(classes)]
    assert 10 <= max(spans) <= np.degrees(np.arccos(0.55))


def test_a_vague_answer_does_not_join_two_that_contradict_each_other(group):
    (classes,) = group(["It is an animal."] * 3 + ["It is a dog.", "It is a cat."])
    assert classes[3] != classes[4]


def test_the_inferences_grow_as_the_answers_do():
    asked = []

    def contradict(pairs):
        asked.extend(pairs)
        return [Relation.CONTRADICTS] * len(pairs)

    (classes,) = group_by_meaning([Answers("", ["x" * at for at in range(1, 1001)])], on_a_circle, contradict)
    assert len(set(classes)) == 1000 and len(asked) <= 6 * 1000
