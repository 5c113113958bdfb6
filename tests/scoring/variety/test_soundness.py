"""Junk is unsound and answers are sound, by the default models; the judge's figures against plain passes."""

import random

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from tests.support.answers import CAPITAL, DIFFERENT, FRIDGE, OFF_TOPIC, PET, REWORDED
from tests.support.models import make_model, make_tokenizer, save_tiny_model
from trl_coverage.data.prompts import Prompt, held_out_prompts
from trl_coverage.errors import SetupError
from trl_coverage.sampling.types import Sample
from trl_coverage.scoring.embedding import Embedder
from trl_coverage.scoring.prompts_alone import PromptsAlone
from trl_coverage.scoring.table import score_prompts
from trl_coverage.scoring.variety import judge as judging
from trl_coverage.scoring.variety.judge import Reply
from trl_coverage.scoring.variety.keys import VarietyKeys
from trl_coverage.scoring.variety.meter import load_meter
from trl_coverage.scoring.variety.reward import RewardModel
from trl_coverage.scoring.variety.soundness import Asked


@pytest.fixture(scope="module")
def sound(minilm, nli, judge):
    keys = VarietyKeys(judge_model=judge, meaning_model=nli)
    meter = load_meter(keys, PromptsAlone(), [Prompt(PET, {}, "")], minilm, "cpu").meter

    def flags(prompt, texts, finish_reason=None, **columns):
        prompts = held_out_prompts([{"prompt": prompt, **columns}])
        samples = [Sample(temperature=1, sample_index=0, text=each, finish_reason=finish_reason) for each in texts]
        (scores,) = score_prompts(PromptsAlone(), prompts, lambda _: samples, meter).values()
        return (scores.classes >= 0).tolist()

    return flags


def test_answers_are_sound_as_text_and_as_chat(sound):
    for prompt, answers in (*DIFFERENT.items(), *REWORDED.items()):
        assert all(sound(prompt, answers)), prompt
    assert all(sound([{"role": "user", "content": PET}], ["A dog.", " cat", "<think>hm</think>A rabbit"]))


def test_junk_is_not(sound, minilm):
    rng, words, good = random.Random(0), Embedder(minilm).vocabulary.words, REWORDED[FRIDGE][0]
    salad = [" ".join(rng.choices(words, k=size)) for size in (3, 4, 6, 10, 20, 40)]
    loops = [f"{good} " * 3, "elephant " * 9, f"{' '.join(REWORDED[FRIDGE])} {'too big ' * 30}"]
    others = ["", " \n", "...", FRIDGE, f"<think>{good}", "x7#kq 9$zr w@2p"]
    assert sound(FRIDGE, [good, *salad, *loops, *others]) == [True] + [False] * 15
    assert not any(sound(CAPITAL, OFF_TOPIC)) and not any(sound(PET, DIFFERENT[CAPITAL]))


def test_junk_at_the_end_of_a_long_answer_is_seen(sound, minilm):
    long = " ".join([*REWORDED[FRIDGE], *DIFFERENT[PET], *OFF_TOPIC, *REWORDED[CAPITAL], *DIFFERENT[CAPITAL]])
    salad = " ".join(random.Random(0).choices(Embedder(minilm).vocabulary.words, k=30))
    assert len(long.split()) > judging.PIECE and sound(FRIDGE, [long, f"{long} {salad}"]) == [True, False]


def test_a_cut_off_sample_needs_a_whole_sentence_and_a_reference_needs_no_judge(sound):
    texts = ["An elephant is too big to", "An elephant is too big to fit. It would"]
    assert sound(FRIDGE, texts, "length") == [False, True] and all(sound(FRIDGE, texts, "eos"))
    assert sound(PET, ["Zxq vrt!", "qqz wvk"], completion="zxq vrt") == [True, False]


@pytest.mark.parametrize("model_type", ["llama", "gpt_neox"])
def test_packed_answers_have_the_surprisals_of_plain_passes(model_type, monkeypatch):
    monkeypatch.setattr(judging, "quickest_dtype", lambda _: torch.float32)
    for name, size in {"PIECE": 6, "LEAD_IN": 2, "MOST_NODES": 16}.items():
        monkeypatch.setattr(judging, name, size)
    folder, tokenizer = save_tiny_model("judge", model_type=model_type), make_tokenizer()
    model = AutoModelForCausalLM.from_pretrained(folder)

    def plain(context, answer):
        ids = torch.tensor(tokenizer(context + answer)["input_ids"])
        return torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none").tolist()

    replies = [Reply(context, each) for each in ("a", "bcd", "bce", "bc", "ef") for context in ("why?", "who?", "w")]
    *short, long = judging.Judge(folder, "cpu").surprisals([*replies, Reply("why?", "ghijklmno")])
    for reply, found in zip(replies, short, strict=True):
        assert found == pytest.approx(plain(*reply)[-len(reply.answer) :], abs=1e-4)
    assert long == pytest.approx(plain("why?", "ghijkl")[-6:] + plain("why?kl", "mno")[-3:], abs=1e-4)


@pytest.mark.parametrize("labels", [1, 2])
def test_a_reward_is_the_head_s_score_or_the_last_label_s_log_odds(labels, tiny):
    config = make_model(num_labels=labels, pad_token_id=0).config
    model, tokenizer = AutoModelForSequenceClassification.from_config(config).eval(), make_tokenizer()
    for each in (model, tokenizer):
        each.save_pretrained("reward")
    answers, expected = ["a", "bc", "d", "ef", "ghi", "j"], []
    for answer in answers:
        turns = [{"role": "user", "content": "why?"}, {"role": "assistant", "content": answer}]
        logits = model(**tokenizer.apply_chat_template(turns, return_tensors="pt")).logits[0]
        expected.append((logits[-1] - logits[0] * (labels - 1)).item())
    threshold = sum(sorted(expected)[2:4]) / 2
    found = np.concatenate(
        RewardModel("reward", threshold, "cpu")(
            [Asked(Prompt("why?", {}, ""), each) for each in (answers[:2], answers[2:])]
        )
    )
    assert found.tolist() == [each > threshold for each in expected] and found.sum() == 3
    with pytest.raises(SetupError, match="no trained reward head"):
        RewardModel(tiny, 0, "cpu")
