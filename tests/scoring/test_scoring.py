"""The three ways of scoring."""

import random
from pathlib import Path

import numpy as np
import pytest
from prdc import compute_prdc
from sklearn.decomposition import PCA
from transformers import AutoTokenizer
from trl.rewards import think_format_reward

from tests.support.data import as_chat, shared_file
from tests.support.samples import as_samples
from trl_coverage.data.files import read_rows
from trl_coverage.data.prompts import gather_prompts, held_out_prompts
from trl_coverage.errors import SetupError
from trl_coverage.scoring.choose import choose_scorer
from trl_coverage.scoring.normalise import normalise
from trl_coverage.scoring.table import score_prompts


def scorer_for(rows, kind=None, verifier=None, threshold=1.0, embedder="unused"):
    prompts = held_out_prompts(rows)
    scorer = choose_scorer(prompts, kind, verifier, threshold, embedder)
    return scorer, scorer.usable(prompts)


def score(row, texts, **options):
    scorer, (prompt,) = scorer_for(row if isinstance(row, list) else [row], **options)
    return scorer.score(prompt, as_samples(texts)), scorer


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (" The U.S.!", "us", True),
        ("1,000", "1000.", True),
        ("well-known", "Well known", True),
        ("A.", "a", True),
        ("A", "the", False),
        ("18.0", "18", True),
        ("- cat", "cat", True),
        ("-5", "5", False),
        ("-.5", ".5", False),
        ("-x", "x", False),
        ("A-", "A", False),
        ("1.05", "15", False),
        ("3.5", "35", False),
        (".5", "5", False),
        ("1*23=23", "12*3=23", False),
        ("C#", "C", False),
        ("vitamin A", "vitamin", False),
        ("?", "", False),
    ],
)
def test_normalising(first, second, same):
    assert (normalise(first) == normalise(second)) == same


def test_exact_match_and_pass_at_k():
    scores, _ = score(
        {"prompt": "q", "Answers": ["Paris", "City of Light"]}, [" paris.", "Rome", "", "the city of light"]
    )
    assert scores.accepted.tolist() == [True, False, False, True]
    assert scores.figures == pytest.approx(
        {"precision": 0.5, "recall": 1, "pass_at_1": 0.5, "pass_at_2": 5 / 6, "pass_at_4": 1}
    )


@pytest.mark.parametrize(
    "answers", ["['x', '18']", '["x", "18"]', {"text": ["18"], "answer_start": [3]}, 18.0, [[18]]], ids=str
)
def test_answers_as_files_hold_them(answers):
    assert score({"prompt": "q", "answers": answers}, ["18", "3"])[0].accepted.tolist() == [True, False]


def test_a_conversation_that_ends_with_the_user_is_all_prompt():
    turns = [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]
    rows = [{"messages": turns}, {"messages": turns[1:]}, {"messages": [*turns, {"role": "assistant", "content": "a"}]}]
    assert [(prompt.content, prompt.references()) for prompt in held_out_prompts(rows)] == [
        (turns, ["a"]),
        (turns[1:], []),
    ]


def test_references_that_embed_alike_are_one(minilm):
    row = {"prompt": "q", "references": ["A café.", "a cafe.", "The moon."]}
    assert score(row, ["a cafe.", "The moon."], embedder=minilm)[0].figures["recall"] == 1


def test_the_papers_proxy_has_its_own_name():
    scores, _ = score({"prompt": "q", "answer": "x"}, ["x"] * 25 + ["y"] * 75)
    assert (scores.figures["recall"], scores.figures["pass_at_100_minus_pass_at_1"]) == pytest.approx((1, 0.75))


def test_math_answers():
    texts = ["so it is $\\boxed{\\frac{1}{2}}$", "The answer is 0.5", "A: 2", "__import__('os').mkdir('ran')"]
    assert score({"prompt": "q", "solution": "1/2"}, texts)[0].accepted.tolist() == [True, True, False, False]
    assert (
        score({"prompt": "q", "answer": "2 * $500 is $1000\n#### 1,000"}, ["It costs $1000."])[0].figures["precision"]
        == 1
    )
    assert not Path("ran").exists()


def test_the_math_verifier_agrees_with_gsm8ks_labels():
    prompts = gather_prompts(read_rows(shared_file("gsm8k_solutions.jsonl")))
    scorer, agreed = choose_scorer(prompts, None, "math", 1, ""), []
    for prompt in prompts:
        (row,) = prompt.rows
        accepted = scorer.score(prompt, as_samples(row["samples"])).accepted.tolist()
        agreed += [ours == theirs for ours, theirs in zip(accepted, row["correct"], strict=True)]
    print(f"agreed on {sum(agreed)} of {len(agreed)}")
    assert len(agreed) == 2400 and np.mean(agreed) > 0.995


def test_trls_own_reward_functions_work_as_they_are():
    row = as_chat({"prompt": "q"})
    for verifier in (think_format_reward, "trl.rewards.think_format_reward", "trl.rewards:think_format_reward"):
        assert score(row, ["<think>a</think>b", "b"], verifier=verifier)[0].accepted.tolist() == [True, False]


def test_a_users_file_gets_the_columns_and_the_threshold_decides():
    Path("mine.py").write_text(
        "async def close(prompts, completions, completion_ids, target, trainer_state, log_metric, log_extra):\n"
        "    log_metric('calls', 1)\n"
        "    return [1 - abs(int(c) - t) / 10 for c, t in zip(completions, target)]\n"
    )
    scores, _ = score({"prompt": "q", "target": 5}, ["5", "3", "2"], verifier="mine.py:close", threshold=0.8)
    assert scores.accepted.tolist() == [True, True, False]


def test_a_raising_verifier_fails_only_that_sample_and_is_reported():
    def whole_number(completions, **_):
        return [int(text) > 0 for text in completions]

    scores, scorer = score({"prompt": "q"}, ["1", "one", "2"], verifier=whole_number, threshold=0.5)
    assert scores.accepted.tolist() == [True, False, True]
    assert "raised on 1 samples" in scorer.notes()[0] and "ValueError" in scorer.notes()[0]


def test_none_leaves_the_prompt_out():
    assert score({"prompt": "q"}, ["a"], verifier=lambda **_: [None])[0] is None


def test_clusters_give_the_worked_curve():
    clusters = [
        {"count": 5, "answers": ["cat", "kitten"]},
        {"count": 3, "answers": ["dog"]},
        {"count": 2, "answers": ["eel"]},
    ]
    scores, _ = score({"prompt": "q", "clusters": clusters}, ["a cat"] * 4 + ["Kitten"] * 3 + ["dog", "rock", "sock"])
    assert (scores.figures["precision"], scores.figures["recall"]) == pytest.approx((0.8, 0.8))
    assert scores.curve[len(scores.curve) // 2] == pytest.approx(0.6)  # at lambda = 1
    assert scores.figures["ideal_recall"] == pytest.approx(sum(p * (1 - (1 - p) ** 10) for p in (0.5, 0.3, 0.2)))


def test_repeated_rows_are_the_distribution_of_answers():
    rows = [{"prompt": "q", "completion": text} for text in (" cat", "Cat.", " cat", " dog")]
    recalls = [
        score(rows, texts, kind="answers")[0].figures["recall"] for texts in (["cat", "dog"], ["cat"] * 2, ["x", "y"])
    ]
    assert recalls == [1, 0.75, 0]


def test_a_perfect_model_on_protoqa_scores_the_known_values():
    rows = [row for _, row in read_rows(shared_file("protoqa_test_clusters.jsonl"))]
    scorer, prompts = scorer_for(rows)
    ideal = [
        np.mean([scorer.score(p, as_samples([""] * n)).figures["ideal_f_8"] for p in prompts]) for n in (4, 16, 64)
    ]
    assert ideal == pytest.approx([0.56, 0.85, 0.96], abs=0.02)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"prompt": "q"}, {}, "nothing to score against"),
        ({"question": "q", "answers": ["a"]}, {}, "prompt_column"),
        ({"prompt": "q"}, {"verifier": "exact_match"}, "needs the right answers"),
        ({"prompt": "q", "clusters": [{"answers": ["a"]}]}, {}, "`count` of 0 or more"),
        ({"prompt": "q", "answers": "['a' ... 'b']"}, {}, "Write it as JSON"),
        ({"prompt": "q", "answers": {"gold": "a"}}, {}, "must be text"),
        ({"prompt": "q"}, {"verifier": "gone.py:f"}, "cannot be loaded"),
        ({"prompt": "q"}, {"verifier": "exact"}, "must be exact_match or math"),
        ({"prompt": "q"}, {"verifier": "math", "kind": "texts"}, "Remove one"),
    ],
)
def test_data_that_cannot_be_scored_is_refused(row, options, message):
    with pytest.raises(SetupError, match=message):
        scorer_for([row], **options)


TOPICS = ["the volcano", "my violin", "a tax return", "the submarine", "this cheese", "our football team", "the comet"]
REMARKS = [
    "I have always been afraid of {}.",
    "Yesterday {} was in the newspaper.",
    "Nobody knows how old {} really is.",
    "My children drew a picture of {}.",
    "It costs a fortune to look after {}.",
    "Scientists are going to study {}.",
]


def made_up_texts():
    """For each prompt: references, and other good answers. Model-written."""
    return {
        topic: ([each.format(topic) for each in REMARKS], [f"Well, {each.format(topic)}" for each in REMARKS])
        for topic in TOPICS
    }


def e2e_texts():
    prompts = gather_prompts(read_rows(shared_file("e2e_test.jsonl")))
    rich = [prompt for prompt in prompts if len(prompt.references()) >= 12][:40]
    return {prompt.content: (prompt.references()[:6], prompt.references()[6:12]) for prompt in rich}


@pytest.mark.parametrize("source", [made_up_texts, e2e_texts])
def test_the_headline_recall_cannot_be_gamed(minilm, source):
    texts, rng = source(), random.Random(0)
    rows = [{"prompt": prompt, "references": references} for prompt, (references, _) in texts.items()]
    scorer, prompts = scorer_for(rows, embedder=minilm)
    words = AutoTokenizer.from_pretrained(minilm).convert_ids_to_tokens(list(range(2000, 20000)))

    def recall(answers):
        return np.mean([scorer.score(p, as_samples(answers(p.content))).figures["recall"] for p in prompts])

    def salad(count):
        return [" ".join(rng.sample(words, 12)) for _ in range(count)]

    def central(prompt):
        vectors = scorer.embed(texts[prompt][1])
        return texts[prompt][1][(vectors @ vectors.T).sum(axis=0).argmax()]

    good = recall(lambda prompt: texts[prompt][1])
    assert good > 0.4
    assert recall(lambda _: salad(6)) == 0
    assert recall(lambda prompt: texts[prompt][1] + salad(6)) == pytest.approx(good)
    assert (
        recall(lambda prompt: [texts[other][1][0] for other in rng.sample(sorted(texts.keys() - {prompt}), 6)])
        < good / 3
    )
    assert recall(lambda prompt: [central(prompt)] * 6) < good / 2


def test_pooled_figures_equal_prdc_and_the_human_baseline_is_like_for_like(minilm):
    texts = made_up_texts()
    rows = [{"prompt": prompt, "completion": text} for prompt, (references, _) in texts.items() for text in references]
    scorer, prompts = scorer_for(rows, embedder=minilm)
    answers = {prompt: [*others[:4], "No idea.", f"Ask about {prompt}!"] for prompt, (_, others) in texts.items()}
    table = score_prompts(scorer, prompts, lambda prompt: as_samples(answers[prompt.content]))

    both = scorer.embed([*(row["completion"] for row in rows), *(text for each in answers.values() for text in each)])
    expected = compute_prdc(*np.split(PCA(0.9, svd_solver="full").fit_transform(both.astype(float)), 2), nearest_k=4)
    assert {name: np.mean([s.figures[f"pooled_{name}"] for s in table.values()]) for name in expected} == pytest.approx(
        expected
    )

    people = scorer._texts[prompts[0].id][:3]
    same = scorer.score(prompts[0], as_samples(people)).figures
    assert same["like_for_like_recall"] == same["human_recall"] < 1
