"""Merging an adapter into its model, and blending two models. The arithmetic is in float32, a layer at a time."""

import warnings

import torch
from peft import PeftConfig, PeftModel
from peft.tuners.lora import LoraLayer
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import PreTrainedModel

from trl_coverage.core.models import works_on_sequences
from trl_coverage.errors import SetupError

# As a share of the logits' size, by the bytes of a weight. Beyond this a merge has changed the model.
ROUNDING = {2: 0.2, 4: 5e-3}


def merges_exactly(model: PeftModel) -> bool:
    """It loses nothing for plain LoRA on float32 layers whose weights no other layer shares."""
    adapter = model.active_peft_config
    if adapter.peft_type != "LORA" or adapter.alora_invocation_tokens:
        return False
    embeddings = (model.get_input_embeddings(), model.get_output_embeddings())
    untouched = all(isinstance(layer, torch.nn.Embedding | torch.nn.Linear) for layer in embeddings)
    return untouched and model.dtype == torch.float32 and not getattr(model, "is_quantized", False)


def only_adds(adapter: PeftConfig) -> bool:
    """Whether its model is the base plus a product, so that scaling the product blends the two."""
    if adapter.peft_type != "LORA" or adapter.use_dora or adapter.bias != "none":
        return False
    changes_base = adapter.init_lora_weights not in (True, False, "gaussian") or adapter.layer_replication
    return not (changes_base or adapter.modules_to_save or adapter.trainable_token_indices)


def scale_adapter(model: PeftModel, share: float) -> None:
    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            # `scale_layer` would pass over embeddings.
            layer.scaling.update({name: share * scale for name, scale in layer.scaling.items()})


@torch.no_grad()
def merged(model: PreTrainedModel | PeftModel) -> PreTrainedModel:
    """In its own dtype. The result is checked against the adapter's logits."""
    if not isinstance(model, PeftModel):
        return model
    if works_on_sequences(model.active_peft_config):
        raise SetupError("This kind of adapter works on whole sequences, so no merged weights can stand for it.")
    dtype, vocabulary = model.dtype, model.config.get_text_config().vocab_size
    tokens = torch.linspace(1, vocabulary - 1, 16, device=model.device).long()[None]
    before = model.eval()(input_ids=tokens).logits.float()
    was_tied = _untie(model)
    for layer in model.modules():
        if isinstance(layer, BaseTunerLayer) and not layer.merged:
            layer.float().merge()
            layer.to(dtype)
    with warnings.catch_warnings(action="ignore"):  # that all is merged. `unload` would drop the modules trained whole
        whole = model.merge_and_unload()
    for weight in whole.parameters():  # PEFT keeps the modules that it trains whole in float32
        weight.data = weight.data.to(dtype) if weight.dtype == torch.float32 and weight.ndim > 1 else weight.data
    _tie_if_equal(whole, was_tied)
    error = (whole(input_ids=tokens).logits.float() - before).norm() / before.norm()
    if not error <= ROUNDING[min(dtype.itemsize, 4)]:
        raise SetupError(
            f"Merging this adapter changes the model's logits by {error:.1%}, which rounding cannot explain."
        )
    return whole


@torch.no_grad()
def blend_into(tuned: PreTrainedModel, start: PreTrainedModel, share: float) -> None:
    """Move `tuned` to start + share (tuned - start). Tokens that it has added keep their embeddings."""
    before = start.state_dict()
    was_tied = _untie(tuned)
    embeddings = [layer.weight for layer in (tuned.get_input_embeddings(), tuned.get_output_embeddings())]
    for name, weight in tuned.named_parameters():
        old = before.get(name)
        if old is not None and any(weight is each for each in embeddings):
            weight, old = weight[: len(old)], old[: len(weight)]
        if old is None or old.shape != weight.shape:
            raise SetupError(
                f"The model that the run started from has no `{name}` of this shape, so they cannot blend."
            )
        weight.copy_(torch.lerp(old.to(weight.device).float(), weight.float(), share))
    _tie_if_equal(tuned, was_tied)


def _untie(model: PreTrainedModel | PeftModel) -> bool:
    """Otherwise a change of either embedding would reach the other. Returns whether they were tied."""
    head, shared = model.get_output_embeddings(), {id(each) for each in model.get_input_embeddings().parameters()}
    tied = [layer for layer in head.modules() if isinstance(layer, torch.nn.Linear) and id(layer.weight) in shared]
    for layer in tied:
        layer.weight = torch.nn.Parameter(layer.weight.detach().clone(), requires_grad=False)
    return bool(tied)


def _tie_if_equal(model: PreTrainedModel, was_tied: bool) -> None:
    first, last = model.get_input_embeddings(), model.get_output_embeddings()
    if ties := was_tied and torch.equal(first.weight, last.weight.to(first.weight)):
        last.weight = first.weight
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = ties
