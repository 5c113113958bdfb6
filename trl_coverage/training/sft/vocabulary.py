"""Taking another tokenizer's chat template in such a way that the adapter loads again.

TRL cuts padded embeddings down, which PEFT does not do on loading, and its way to train new tokens fails on tied ones.
"""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from peft import PeftConfig, PeftModel
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase, set_seed
from trl import SFTConfig

from trl_coverage.compat.arguments import already_applied
from trl_coverage.compat.model_internals import load_model
from trl_coverage.compat.types import Call
from trl_coverage.core.models import embedding_names, tokenizer_of, underlying
from trl_coverage.errors import SetupError
from trl_coverage.training.callbacks.stored_state import restore, state_of
from trl_coverage.training.common.adapters import load_processor, loading_kwargs
from trl_coverage.training.common.checkpoints import latest_complete, step_of


@contextmanager
def template_adopted(args: SFTConfig, kwargs: Call) -> Iterator[Call]:
    """Yield an SFT trainer's keywords, with `chat_template_path` applied if an adapter is to be trained."""
    path, model, adapter = args.chat_template_path, kwargs["model"], kwargs.get("peft_config")
    trains_adapter = adapter is not None or isinstance(model, PeftModel)
    if path is None or os.path.isfile(path) or not trains_adapter or _resumes_trls_vocabulary(args):
        yield kwargs
        return

    set_seed(args.seed)  # every rank draws the same new embeddings
    loading = loading_kwargs(args, kwargs.get("quantization_config"))
    model = load_model(model, **loading) if isinstance(model, str) else model
    base = underlying(model)
    processor = kwargs.get("processing_class") or load_processor(base, base.name_or_path, loading.get("revision"), args)
    tokenizer, donor = tokenizer_of(processor), AutoTokenizer.from_pretrained(path)
    if new_tokens := _take_tokens(tokenizer, donor):
        if adapter is None:
            raise SetupError(
                f"`chat_template_path` adds {len(new_tokens)} token(s), which an existing adapter cannot learn. Merge "
                "it into its base model, and train a new one."
            )
        if len(tokenizer) > base.config.get_text_config().vocab_size:
            base.resize_token_embeddings(len(tokenizer))
        adapter = _learning(new_tokens, adapter, base)
    processor.chat_template = tokenizer.chat_template = donor.get_chat_template()
    base.config.get_text_config().eos_token_id = base.generation_config.eos_token_id = tokenizer.eos_token_id
    ready = {"model": model, "processing_class": processor, "peft_config": adapter, "quantization_config": None}
    with already_applied(args, "chat_template_path", "model_init_kwargs"):
        yield kwargs | ready


def _resumes_trls_vocabulary(args: SFTConfig) -> bool:
    """A checkpoint that records no origin was made when TRL sized the embeddings, and fits only those."""
    asked = args.resume_from_checkpoint
    checkpoint = latest_complete(Path(str(args.output_dir))) if asked is True else asked and Path(asked).expanduser()
    if not checkpoint or step_of(checkpoint) is None:
        return False
    return not restore(state_of(checkpoint), "origin")


def _take_tokens(tokenizer: PreTrainedTokenizerBase, donor: PreTrainedTokenizerBase) -> list[int]:
    """Returns the ids of those that are new."""
    known = tokenizer.get_vocab()
    missing = [token for token in donor.added_tokens_decoder.values() if token.content not in known]
    tokenizer.add_tokens(missing)
    tokenizer.eos_token = donor.eos_token
    return tokenizer.convert_tokens_to_ids([token.content for token in missing])


def _learning(new_tokens: list[int], adapter: PeftConfig, base: PreTrainedModel) -> PeftConfig:
    """A copy of the config that also trains the output head, and the new tokens' embeddings."""
    if not hasattr(adapter, "modules_to_save") or adapter.is_prompt_learning:
        raise SetupError(f"`chat_template_path` adds tokens, which a {type(adapter).__name__} cannot learn. Use LoRA.")
    adapter = copy.deepcopy(adapter)
    inputs, head = (name.rpartition(".")[2] for name in embedding_names(base))
    whole = [*(adapter.modules_to_save or ()), head]
    is_tied = base.get_input_embeddings().weight is base.get_output_embeddings().weight
    if is_tied or inputs in whole or not hasattr(adapter, "trainable_token_indices"):
        whole.append(inputs)
    else:
        asked = adapter.trainable_token_indices or []
        by_layer = asked if isinstance(asked, dict) else {inputs: asked}
        adapter.trainable_token_indices = by_layer | {inputs: sorted({*by_layer.get(inputs, ()), *new_tokens})}
    if is_tied and hasattr(adapter, "ensure_weight_tying"):
        adapter.ensure_weight_tying = True
    adapter.modules_to_save = list(dict.fromkeys(whole))
    return adapter
