"""The model keys of a training recipe: everything that can be checked before the weights load."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import JsonValue
from transformers import AutoTokenizer, PreTrainedTokenizerBase
from trl.data_utils import is_conversational

from trl_coverage.core.models import locate_model, tokenizer_source
from trl_coverage.errors import SetupError, as_setup_error, missing_extra

from .recipe import Recipe

# Recipe key -> field of a saved `LoraConfig`.
_LORA_KEYS = {
    "lora_r": "r",
    "lora_alpha": "lora_alpha",
    "lora_dropout": "lora_dropout",
    "lora_target_modules": "target_modules",
    "lora_target_parameters": "target_parameters",
    "lora_modules_to_save": "modules_to_save",
    "use_rslora": "use_rslora",
    "use_dora": "use_dora",
}
_FOUR_BIT_KEYS = ("bnb_4bit_quant_type", "use_bnb_nested_quant", "bnb_4bit_quant_storage")


def model_init_kwargs(recipe: Recipe) -> dict[str, Any]:
    named = {"revision": recipe["model_revision"], **{key: recipe[key] for key in ("dtype", "attn_implementation")}}
    return named | (recipe["model_init_kwargs"] or {})


def inspect_model(recipe: Recipe) -> list[str]:
    """Make sure that the models exist, and name them all. For an adapter, fill the unset LoRA keys from it."""
    names = [recipe["model_name_or_path"]]
    adapter = locate_model(names[0], model_init_kwargs(recipe)["revision"], recipe["trust_remote_code"])
    if reference := recipe.values.get("ref_model_name_or_path"):
        _check_reference(recipe, reference)
        names.append(reference)
    if adapter is None:
        return names
    if recipe.values.get("use_peft") is False and adapter.peft_type == "LORA":
        raise SetupError(
            f"{recipe['model_name_or_path']} is an adapter, which is trained further as one. Remove `use_peft: false`, "
            "or merge the adapter into its base model first."
        )
    if adapter.peft_type == "LORA":
        recipe.values["use_peft"] = True
        for key, field in _LORA_KEYS.items():
            value = getattr(adapter, field)
            recipe.values.setdefault(key, sorted(value) if isinstance(value, set) else value)
    return [*names, adapter.base_model_name_or_path]


def _check_reference(recipe: Recipe, name: str) -> None:
    if locate_model(name, None, recipe["trust_remote_code"]) is not None:
        raise SetupError(f"The reference must be a whole model, and {name} is an adapter. Merge it first.")
    if not _tokenizer(recipe).get_vocab().items() <= _tokenizer(recipe, name).get_vocab().items():
        raise SetupError(f"The reference {name} has another vocabulary, so it cannot score the policy's tokens.")


@as_setup_error()
def _tokenizer(recipe: Recipe, reference: str | None = None) -> PreTrainedTokenizerBase:
    revision = None if reference else model_init_kwargs(recipe)["revision"]
    source, revision = tokenizer_source(reference or recipe["model_name_or_path"], revision)
    return AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=recipe["trust_remote_code"])


def model_problems(recipe: Recipe) -> Iterator[str]:
    if not recipe["use_peft"]:
        # A flag that turns LoRA off for a LoRA recipe is deliberate.
        unused = [] if "use_peft" in recipe.flags else [key for key in _LORA_KEYS if recipe.changed(key)]
        unused += [key for key in ("load_in_4bit", "load_in_8bit") if recipe[key]]
        yield from (f"`{key}` needs `use_peft: true`." for key in unused)
    if not recipe["load_in_4bit"] and "load_in_4bit" not in recipe.flags:
        yield from (f"`{key}` needs `load_in_4bit: true`." for key in _FOUR_BIT_KEYS if recipe.changed(key))
    if recipe["load_in_4bit"] or recipe["load_in_8bit"]:
        yield from missing_extra("Quantized loading", "bitsandbytes", "quantization")


def check_chat_template(recipe: Recipe, row: dict[str, JsonValue]) -> None:
    template = recipe.values.get("chat_template_path")
    if template and template.endswith((".jinja", ".j2")) and not Path(template).is_file():
        raise SetupError(f"`chat_template_path`: there is no file {template}.")
    if template or "image" in row or "images" in row:
        return
    if is_conversational(row):
        if not _tokenizer(recipe).chat_template:
            raise SetupError(
                f"The data is conversational, but {recipe['model_name_or_path']} has no chat template. Start from a "
                "chat model, or give `sft` a `chat_template_path`."
            )
    elif recipe.values.get("assistant_only_loss"):
        raise SetupError("`assistant_only_loss` needs conversational data.")
