"""Sweeps through a real `llama-server`, against our own sampler on the same weights."""

import json
import shutil
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from benchmarks.speed.gguf_file import write_gguf
from benchmarks.speed.serving import serving
from tests.support.data import write_jsonl
from tests.support.models import make_model
from tests.support.sampling import assert_fits, next_logits
from tests.support.sweeps import lines, sweep
from trl_coverage import sample

pytestmark = [
    pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp is not on the path"),
    pytest.mark.xdist_group("llama"),
]

SPECIAL = ["<eos>", "<|user|>", "<|bot|>"]
VOCABULARY = [*SPECIAL, *"abcdefghijklmnopqrstuvwxyz0123456789?", "Ġ", "Ċ", "zz"]
TEMPLATE = "{% for m in messages %}<|user|>{{ m.content }}{% endfor %}{% if add_generation_prompt %}<|bot|>{% endif %}"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("llama"), make_model(vocab_size=len(VOCABULARY))
    core = Tokenizer(models.BPE({token: at for at, token in enumerate(VOCABULARY)}, [("z", "z")]))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(SPECIAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>", chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    write_gguf(model, tokenizer, folder / "model.gguf")
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    with serving(["llama-server", "--model", folder / "model.gguf", "--threads", "1", *exact], folder) as url:
        yield {"model_name_or_path": str(folder), "server_url": url, "output_dir": "out", "server_concurrency": 4}


def local(served):
    return (kind.from_pretrained(served["model_name_or_path"]) for kind in (AutoModelForCausalLM, AutoTokenizer))


@pytest.mark.parametrize("cut", [{}, {"top_p": 0.6}, {"min_p": 0.4}, {"top_k": 5}], ids=json.dumps)
def test_it_draws_from_our_distribution(served, cut):
    file, (model, tokenizer) = write_jsonl("one.jsonl", [{"prompt": "abcdefgh", "answers": list("abc")}]), local(served)
    sweep(**served, **cut, eval_file=file, temperatures=[1.8], num_samples=40, max_new_tokens=1, prompt_format="text")
    chances = (next_logits(model, tokenizer("abcdefgh")["input_ids"]) / 1.8).softmax(0)
    above = (chances * (chances > chances[:, None])).sum(dim=1), (chances > chances[:, None]).sum(dim=1)
    chances *= (
        (above[0] < cut.get("top_p", 2))
        & (above[1] < cut.get("top_k", 99))
        & (chances >= cut.get("min_p", 0) * chances.max())
    )
    chances[0], chances[1:3] = chances[:3].sum(), 0  # special tokens all give an empty text
    drawn = [(tokenizer(each["text"])["input_ids"] or [0])[0] for each in lines("out/samples.jsonl")[1:]]
    assert_fits(drawn, chances / chances.sum())


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("stop", [["<|user|>", "<|bot|>"], list("0123456789")], ids=["special", "ten"])
def test_its_greedy_text_is_ours(served, chat, stop):
    texts, options = [f"{n}?" for n in range(24)], {"temperatures": [0], "max_new_tokens": 24}
    prompts = [[{"role": "user", "content": text}] if chat else text for text in texts]
    file = write_jsonl("prompts.jsonl", [{"prompt": each, "answers": ["a"]} for each in prompts])
    keys = {"eval_file": file, "num_samples": 1, "num_blocks": 0, "prompt_format": "chat" if chat else "text"}
    sweep(**served, **options, **keys, stop=stop)
    theirs = {str(each["prompt"]): each["text"] for each in lines(Path("out/samples.jsonl"))[1:]}
    ours, unstopped = (sample(*local(served), prompts, **options, stop=each) for each in (stop, None))
    assert theirs == {str(prompts[each.prompt_index]): each.text for each in ours}
    assert [each.text for each in ours] != [each.text for each in unstopped]
