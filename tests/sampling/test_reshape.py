"""The reshape features and the sampler's other statistics, against plain float64 formulas."""

import gzip

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial.distance import jensenshannon

from tests.support.models import make_model
from tests.support.samples import request
from tests.support.sampling import PROMPTS, TOKENIZER, drawn, next_logits
from trl_coverage import reshape_texts, sample
from trl_coverage.errors import SetupError
from trl_coverage.metrics import reshape_features
from trl_coverage.sampling import statistics
from trl_coverage.sampling.local import forcing, sampler


def plain_features(z, temperature):
    z = np.sort(np.asarray(z, dtype=np.float64))[::-1]
    p, q = special.softmax(z), special.softmax(z / temperature)
    widths = {
        f"width_{level}_{side}": int((each.cumsum() < level / 100 - 1e-12).sum()) + 1
        for side, each in [("pre", p), ("post", q)]
        for level in (90, 95)
    }
    log_ratio = np.subtract(special.log_softmax(z), special.log_softmax(z / temperature), where=z > -np.inf, out=0 * p)
    return widths | {
        "retained_mass_90": q[: widths["width_90_pre"]].sum(),
        "kl_pre_post": p @ log_ratio,
        "kl_post_pre": -q @ log_ratio,
        "js": np.nan_to_num(jensenshannon(p, q)) ** 2,
        "tv": abs(p - q).sum() / 2,
        "l2": np.linalg.norm(p - q),
        "hellinger": np.linalg.norm(p**0.5 - q**0.5) / 2**0.5,
        "top1_shift": q[0] - p[0],
    }


def assert_plain(logits, temperature):
    found = reshape_features(logits, temperature)
    for at in np.ndindex(logits.shape[:-1]):
        expected = plain_features(logits[at].double(), temperature)
        assert {name: values[at].item() for name, values in found.items()} == pytest.approx(
            expected, rel=1e-3, abs=2e-5
        )


@given(
    st.integers(0, 10**6), st.sampled_from([2, 50, 20_000]), st.floats(0.1, 12), st.sampled_from([0.1, 0.8, 1, 1.5, 4])
)
def test_features_equal_those_of_a_full_sort(seed, vocabulary, spread, temperature):
    torch.manual_seed(seed)
    assert_plain(torch.randn(2, 2, vocabulary) * spread + 100, temperature)


@pytest.mark.parametrize("temperature", [0.3, 1.5])
def test_ties_masks_and_certainty(temperature):
    torch.manual_seed(0)
    masked = torch.randn(1000).where(torch.rand(1000) < 0.1, -torch.inf)
    assert_plain(
        torch.stack([torch.zeros(1000), masked, torch.eye(1000)[3] * 200, torch.randn(1000).round()]), temperature
    )
    assert_plain((3 * torch.randn(2, 5000)).bfloat16(), temperature)


def test_zero_temperature_is_refused():
    with pytest.raises(ValueError, match="above 0"):
        reshape_features(torch.zeros(3), 0)


def plain_response(model, prompt, each, top_k):
    ids, rows, baselines = TOKENIZER(prompt)["input_ids"], [], []
    for token in each.token_ids:
        z = next_logits(model, ids).numpy()
        kept = sorted({token, *np.argsort(-z)[:top_k]})
        p = special.softmax(z[kept])
        rows.append(plain_features(z[kept], each.temperature))
        baselines.append([np.log(p[kept.index(token)]), stats.entropy(p), np.diff(np.sort(p))[-1]])
        ids = [*ids, token]
    log_p, entropy, margin = np.mean(baselines, axis=0)
    expected = {"self_perplexity": np.exp(-log_p), "mean_entropy": entropy, "top1_margin": margin}
    expected["gzip_ratio"] = (len(gzip.compress(each.text.encode())) - 18) / len(each.text) if each.text else 1
    for name in rows[0]:
        values = [row[name] for row in rows]
        expected |= {f"{name}_mean": np.mean(values), f"{name}_median": np.median(values), f"{name}_max": max(values)}
        expected |= {f"{name}_p{share}": np.quantile(values, share / 100) for share in (10, 90)}
    return expected | ({"reshape_top_k": top_k} if top_k else {})


@pytest.mark.parametrize("top_k", [None, 5])
@pytest.mark.parametrize("pooled", [True, False])
def test_the_sampler_measures_without_changing_its_draws(monkeypatch, pooled, top_k):
    monkeypatch.setattr(sampler, "has_plain_cache", lambda _: pooled)
    model, options = make_model(), {"temperatures": [0, 0.5, 2], "num_samples": 2, "max_new_tokens": 6}
    samples = sample(model, TOKENIZER, PROMPTS[:2], reshape=True, reshape_top_k=top_k, **options)
    assert drawn(samples) == drawn(sample(model, TOKENIZER, PROMPTS[:2], **options))
    for each in samples:
        expected = plain_response(model, PROMPTS[each.prompt_index], each, top_k) if each.temperature else {}
        assert each.statistics == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_teacher_forcing_gives_the_samplers_features_even_in_parts(monkeypatch):
    model = make_model()
    samples = sample(model, TOKENIZER, PROMPTS, temperatures=[1.5], num_samples=3, max_new_tokens=9, reshape=True)
    whole = [each for each in samples if TOKENIZER(each.text)["input_ids"] == each.token_ids]
    monkeypatch.setattr(forcing, "MOST_LOGITS", 4 * len(TOKENIZER))
    prompts, texts = [PROMPTS[each.prompt_index] for each in whole], [each.text for each in whole]
    forced = reshape_texts(model, TOKENIZER, prompts, texts, temperature=1.5)
    assert len(whole) > 2 and forced == [pytest.approx(each.statistics, rel=1e-3, abs=1e-5) for each in whole]
    with pytest.raises(SetupError, match="need a text"):
        reshape_texts(model, TOKENIZER, ["a"], [""], temperature=1)


def test_the_score_is_the_slope_of_the_log_probability_and_the_entropy_is_turns(monkeypatch):
    monkeypatch.setattr(statistics, "TURN_TOKENS", 7)
    model, ids = make_model(), tuple(TOKENIZER("ab")["input_ids"])
    drawing = sampler.LocalSampler(model, TOKENIZER, 8, statistics.Statistics(score=True, entropy=True))
    for each in (each for batch in drawing.draw([request("ab", 4, 5, temperature=0.7)]) for each in batch):
        logits = torch.stack([next_logits(model, [*ids, *each.token_ids[:at]]) for at in range(len(each.token_ids))])
        t = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
        (logits / t).log_softmax(1)[range(len(logits)), each.token_ids].sum().backward()
        entropy = stats.entropy((logits.topk(7).values / 0.7).softmax(1), axis=1).mean()
        assert each.statistics == pytest.approx({"score": t.grad.item(), "turn_entropy": entropy}, rel=1e-3)
