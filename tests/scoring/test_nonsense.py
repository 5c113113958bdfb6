"""Junk earns nothing against reference texts, and good answers still score. The texts are model-written."""

import random

import numpy as np
import pytest

from tests.support.samples import as_samples
from tests.support.scoring import REMARKS, TOPICS, made_up_texts, scorer_for
from trl_coverage.errors import SetupError
from trl_coverage.scoring import embedding

RUSSIAN = {"Погода?": ["Сегодня весь день идёт дождь.", "Погода холодная."], "Кошка?": ["Кошка спит.", "Она дремлет."]}


SUBJECTS = [*TOPICS, "the dentist", "an old bicycle", "the parliament", "our garden", "a spider"]


def precision_against(references, model):
    """A function from each prompt's samples to their precision, and the scorer."""
    scorer, prompts = scorer_for(
        [{"prompt": p, "references": texts} for p, texts in references.items()], embedder=model
    )
    assert len(prompts) == len(references)

    def precision(samples):
        return np.mean([scorer.score(p, as_samples(samples(p.content))).figures["precision"] for p in prompts])

    return precision, scorer


def salad(scorer, count, seed=1):
    return " ".join(random.Random(seed).choices(scorer.embed.vocabulary.words, k=count))


def test_junk_against_scattered_short_answers(minilm):
    answers = {"Name something you lose.": ["keys", "patience", "hair", "a bet", "weight", "socks", "the remote"]}
    precision, scorer = precision_against(answers, minilm)
    assert precision(lambda _: ["key", "your socks", "Hair.", "<think>zork</think> remote"]) == 1
    assert precision(lambda _: ["", " ", "...", "?", "keys keys keys keys", "<think>keys", "ключи", "钥匙"]) == 0
    assert precision(lambda _: [salad(scorer, 1, seed) for seed in range(60)]) < 0.1
    assert "count as misses" in scorer.notes()[0]


@pytest.mark.parametrize("with_several", [0, 3, 9])
def test_one_reference_tells_a_good_answer_from_another_prompts(minilm, with_several):
    references = {
        each: [remark.format(each) for remark in REMARKS[: 3 if at < with_several else 1]]
        for at, each in enumerate(SUBJECTS)
    }
    precision, scorer = precision_against(references, minilm)
    assert precision(lambda prompt: [f"I was always scared of {prompt}."]) > 0.9
    assert precision(lambda prompt: [f"I was always scared of {each}." for each in SUBJECTS if each != prompt]) < 0.1
    assert f"{len(SUBJECTS) - with_several} prompts have one distinct reference" in scorer.notes()[0]


def test_prompts_that_share_their_good_answers_keep_them(minilm):
    remarks = [remark.format(each) for remark in REMARKS for each in SUBJECTS]
    random.Random(0).shuffle(remarks)
    precision, _ = precision_against({f"Say something, {n}": remarks[n:60:3] for n in range(3)}, minilm)
    assert precision(lambda _: remarks[60:]) > 0.7


def test_nonsense_anywhere_in_a_long_text_is_seen(minilm):
    def essay(seed):
        rng = random.Random(seed)
        return " ".join(rng.choice(REMARKS).format(rng.choice(SUBJECTS)) for _ in range(32))

    precision, scorer = precision_against({"Ramble.": list(map(essay, range(6)))}, minilm)
    good = next(text for text in map(essay, range(6, 16)) if precision(lambda _, text=text: [text]))
    middle = good.index(". ", len(good) // 2) + 1
    for junk in (salad(scorer, 80), "zork blip " * 40, "!" * 100, "Банк поднял ставку по кредитам. " * 4):
        assert precision(lambda _, junk=junk: [f"{good} {junk}", f"{good[:middle]} {junk}{good[middle:]}"]) == 0
    ending = scorer.embed([good + " The end is about whales and their songs." * times for times in (0, 30)])
    assert ending[0] @ ending[1] < 0.95


def test_references_that_the_embedder_cannot_read_get_another_or_a_refusal(minilm, monkeypatch):
    english = {topic: references for topic, (references, _) in made_up_texts().items()}
    with pytest.raises(SetupError, match="cannot read the language"):
        precision_against(english | RUSSIAN, minilm)
    # The multilingual model is a large download, so only the attempt to load it is seen.
    monkeypatch.setattr(embedding, "DEFAULT_EMBEDDING_MODEL", minilm)
    monkeypatch.setattr(embedding, "MULTILINGUAL_EMBEDDING_MODEL", "./multilingual/model/folder")
    german = {str(n): ["Heute regnet es ununterbrochen.", "Die Katze schläft ziemlich gerne."] for n in range(8)}
    for references in (english | RUSSIAN, german):
        with pytest.raises(SetupError, match="multilingual/model/folder cannot be loaded"):
            precision_against(references, minilm)
    assert precision_against(english, minilm)[1].embed.name == minilm


def test_the_embedder_is_known_by_its_weights(minilm):
    embedder = embedding.Embedder(minilm)
    embedder._model.save("copy")
    copy = embedding.Embedder("copy")
    assert copy.identity() == embedder.identity()
    next(copy._model.parameters()).data[0] += 1
    assert copy.identity() != embedder.identity()
