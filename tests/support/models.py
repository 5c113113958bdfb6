"""Tiny real models, made on the spot."""

import string

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

SPECIAL = ["<eos>", "<unk>", "<user>", "<assistant>"]
CHAT_TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'assistant' %}<assistant>"
    "{% generation %}{{ m.content }}<eos>{% endgeneration %}"
    "{% else %}<user>{{ m.content }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
ARCHITECTURES = [
    *("cohere", "cohere2", "exaone4", "gemma", "gemma2", "gemma3_text", "glm4", "gpt2", "gpt_neox", "granite"),
    *("llama", "ministral", "mistral", "mixtral", "olmo", "olmo2", "olmo3", "opt", "phi", "phi3", "qwen2", "qwen2_moe"),
    *("qwen3", "qwen3_moe", "smollm3", "stablelm", "starcoder2"),
]
QUIET = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "router_aux_loss_coef": 0.0}
SPECIFICS = {
    "gpt2": QUIET,
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32, "dropout": 0.0},
    "gemma2": {"attn_logit_softcapping": None},
    "mixtral": {"num_local_experts": 4, "router_aux_loss_coef": 0.0},
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_moe": EXPERTS,
}


def make_tokenizer(chat_template=CHAT_TEMPLATE, special=SPECIAL):
    """One token per character. The pad token is the end token."""
    vocabulary = [*SPECIAL, *string.ascii_lowercase, *string.digits, *" .,:?\n"]
    core = Tokenizer(models.WordLevel({token: index for index, token in enumerate(vocabulary)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex("[\\s\\S]"), "isolated")
    core.decoder = decoders.Fuse()
    core.add_special_tokens(list(special))
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<eos>", pad_token="<eos>", unk_token="<unk>", chat_template=chat_template
    )


def make_model(model_type="llama", seed=0, **overrides):
    sizes = {
        "vocab_size": len(make_tokenizer()),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "initializer_range": 0.2,  # wide enough that token probabilities really differ
        "bos_token_id": None,
        "eos_token_id": 0,
        "pad_token_id": None,
    }
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **sizes | overrides))


def make_architecture(model_type):
    """With grouped keys and values where it has them, and no dropout or auxiliary loss."""
    sizes = {} if model_type in ("gpt2", "gpt_neox", "opt") else {"num_key_value_heads": 2, "head_dim": 8}
    return make_model(model_type, **sizes, **SPECIFICS.get(model_type, {}))


def save_tiny_model(folder, chat_template=CHAT_TEMPLATE, **overrides):
    make_model(**overrides).save_pretrained(folder)
    make_tokenizer(chat_template).save_pretrained(folder)
    return str(folder)


def lora(**overrides):
    return LoraConfig(**{"task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 8, "target_modules": "all-linear"} | overrides)


def save_trained_adapter(base, folder, **overrides):
    """An adapter whose output differs from its base model's."""
    torch.manual_seed(1)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora(init_lora_weights=False, **overrides))
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    return str(folder)


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=torch.arange(4, 20)[None]).logits
