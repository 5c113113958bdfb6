"""A blend's weights are start + a (tuned - start), whatever the run trained."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as sharded
from peft import PeftModel, get_peft_model_state_dict
from transformers import AutoModelForCausalLM

from tests.support.collapsed import save_run
from tests.support.models import (
    CHAT_TEMPLATE,
    logits,
    make_model,
    make_tokenizer,
    save_tiny_model,
    save_trained_adapter,
)
from tests.support.sampling import next_logits
from trl_coverage.errors import SetupError
from trl_coverage.sampling.likelihood import answer_tokens, log_likelihoods
from trl_coverage.sampling.local.sampler import LocalSampler
from trl_coverage.sampling.merging import merged
from trl_coverage.sampling.prompting import as_prompts
from trl_coverage.sampling.saved_model import LoadingKeys, SavedModel
from trl_coverage.sampling.variants import Variant, VariedModel, find_checkpoints


def varied(run, start=None, checkpoint=None, blend=1.0, **keys):
    keys = LoadingKeys(**keys)
    return VariedModel(SavedModel(run, keys), Variant(checkpoint, blend), start and SavedModel(start, keys))


def plain_weights(folder, base):
    """Merged by PEFT in float64, with nothing tied."""
    model = AutoModelForCausalLM.from_pretrained(
        base if Path(folder, "adapter_config.json").exists() else folder
    ).double()
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    if Path(folder, "adapter_config.json").exists():
        model = PeftModel.from_pretrained(model, folder).double().merge_and_unload()
    return model.state_dict()


def perturbed(base, folder, **settings):
    """An adapter of which every trained weight has moved."""
    model = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(base), save_trained_adapter(base, folder, **settings), is_trainable=True
    )
    torch.manual_seed(len(folder))
    for weight in filter(lambda each: each.requires_grad, model.parameters()):
        weight.data += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder


RUNS = {
    "lora": lambda base: (perturbed(base, "run"), base),
    "rslora": lambda base: (perturbed(base, "run", use_rslora=True), base),
    "dora": lambda base: (perturbed(base, "run", use_dora=True), base),
    "saved head": lambda base: (perturbed(base, "run", modules_to_save=["lm_head"]), base),
    "adapted embeddings": lambda base: (perturbed(base, "run", target_modules=["embed_tokens", "q_proj"]), base),
    "continued": lambda base: (perturbed(base, "run"), perturbed(base, "earlier")),
    "whole": lambda base: (save_tiny_model("run", seed=5, tie_word_embeddings="tied" in base), base),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("ties", ["tied", "apart"])
@pytest.mark.parametrize("kind", RUNS)
def test_blends_equal_float64_and_survive_saving(kind, ties):
    base = save_tiny_model(ties, tie_word_embeddings=ties == "tied")
    run, start = RUNS[kind](base)
    tuned, before, expected = plain_weights(run, base), plain_weights(start, base), make_model().double()
    expected.load_state_dict({name: before[name] + 0.25 * (weight - before[name]) for name, weight in tuned.items()})
    model = varied(run, start, blend=0.25)
    torch.testing.assert_close(logits(model.load()).double(), logits(expected), atol=1e-4, rtol=0)
    merged(model.load_unmerged()).save_pretrained("saved")
    saved = AutoModelForCausalLM.from_pretrained("saved")
    torch.testing.assert_close(logits(saved).double(), logits(expected), atol=1e-4, rtol=0)
    assert saved.config.tie_word_embeddings == (ties == "tied" and kind not in ("saved head", "adapted embeddings"))


def test_added_tokens_keep_their_embeddings(tiny):
    run = save_tiny_model("run", seed=5, vocab_size=50)
    tuned, blended = (each.load().lm_head.weight for each in (varied(run), varied(run, tiny, blend=0.5)))
    assert torch.equal(blended[46:], tuned[46:]) and not torch.isclose(blended[:46], tuned[:46]).any()


def test_another_architecture_cannot_blend(tiny):
    with pytest.raises(SetupError, match="another shape"):
        varied(save_tiny_model("run", intermediate_size=32), tiny, blend=0.5).load()


def test_in_four_bits_only_a_new_adapter_blends():
    base = save_tiny_model("base", hidden_size=64)
    run, earlier = perturbed(base, "run"), perturbed(base, "earlier")
    assert varied(run, base, blend=0.5, load_in_4bit=True).obstacle() is None
    assert "in 4 bits" in varied(run, earlier, blend=0.5, load_in_4bit=True).obstacle()


def test_every_variant_has_its_own_identity():
    run = save_run(checkpoints=[1.0, 2.0])
    models = [varied(run, "start", c, b) for c in [None, *find_checkpoints(run, ["all"])] for b in (0.5, 1)]
    assert len({str(each.identity(False)) for each in [*models, varied(run, "run/checkpoint-1", blend=0.5)]}) == 7


def test_checkpoints_are_found_by_step_name_or_path_but_not_half_written_or_final():
    run = save_run(lead=20, checkpoints=range(1, 12))
    Path("run/checkpoint-4/trainer_state.json").unlink()

    def steps(model, *asked):
        return [int(each.rpartition("-")[2]) for each in find_checkpoints(model, asked)]

    assert steps(run, "all") == [1, 2, 3, *range(5, 12)]
    assert steps(run, "10", "checkpoint-2", "run/checkpoint-3", "2", "12") == [2, 3, 10]
    assert 12 in steps("run/checkpoint-2", "all") and 2 not in steps("run/checkpoint-2", "all")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["whole", "saved head"])
def test_a_sharded_state_dict_is_read(tiny, kind):
    earlier = shutil.move(RUNS[kind](tiny)[0], "earlier")
    run = save_tiny_model("run") if kind == "whole" else perturbed(tiny, "final", modules_to_save=["lm_head"])
    model = varied(earlier).load_unmerged()
    weights = model.state_dict() if kind == "whole" else get_peft_model_state_dict(model)
    sharded.save({"model": weights}, checkpoint_id="checkpoint-1/pytorch_model_fsdp_0", no_dist=True)
    torch.testing.assert_close(logits(varied(run, checkpoint="checkpoint-1").load()), logits(model), atol=1e-4, rtol=0)
    assert not torch.allclose(logits(varied(run).load()), logits(model), atol=1e-2)


def test_likelihoods_equal_plain_passes_with_the_end_token():
    model, tokenizer = make_model(), make_tokenizer()
    prompts = as_prompts(["ab", [{"role": "user", "content": "ab"}]])
    found = dict(
        log_likelihoods(LocalSampler(model, tokenizer), [(each, ["cd", "c", "efghij"]) for each in prompts], 5)
    )
    for at, start in enumerate(["ab", "<user>ab<assistant>"]):
        for (logprob, length), answer in zip(found[at], ["cd<eos>", "c<eos>", "efghi"], strict=True):
            ids, known = tokenizer(start + answer)["input_ids"], len(tokenizer(start)["input_ids"])
            each = [next_logits(model, ids[:end]).log_softmax(0)[ids[end]].item() for end in range(known, len(ids))]
            assert (logprob, length) == (pytest.approx(sum(each), abs=1e-4), len(each))


def test_a_reply_is_scored_behind_what_its_template_puts_before_it():
    tokenizer = make_tokenizer(CHAT_TEMPLATE.replace("{% generation %}", "{% generation %}hm:"))
    (prompt,) = as_prompts([[{"role": "user", "content": "ab"}]])
    assert tokenizer.decode(answer_tokens(tokenizer, prompt, "s", markup=True)) == "hm:s"
