"""A run that has collapsed in a known way: every model of it gives the same logits after any prompt."""

from pathlib import Path

import torch

from trl_coverage.core.start_model import START_RECORD, StartModel

from .data import write_jsonl
from .models import make_model, make_tokenizer

LETTERS, JUNK = "abcdefgh", -3.0


def save_constant_model(folder, lead):
    """Each of `LETTERS` has the logit 0, but the first has `lead`."""
    model, tokenizer = make_model(num_hidden_layers=1), make_tokenizer()
    logits = torch.full((len(tokenizer),), JUNK)
    logits[tokenizer(LETTERS)["input_ids"]] = torch.tensor([lead] + [0.0] * 7)
    with torch.no_grad():
        model.model.embed_tokens.weight.fill_(1)
        for layer in (model.model.layers[0].self_attn.o_proj, model.model.layers[0].mlp.down_proj):
            layer.weight.zero_()
        model.lm_head.weight.copy_(logits[:, None] / model.config.hidden_size)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    Path(folder, "trainer_state.json").write_text("{}")
    return str(folder)


def save_run(lead=8.0, checkpoints=(4.0,)):
    start = StartModel.named(save_constant_model("start", 0.0), None)
    for step, earlier in enumerate([*checkpoints, lead], start=1):
        save_constant_model(f"run/checkpoint-{step}", earlier)
    START_RECORD.write(Path(save_constant_model("run", lead)), start)
    return "run"


def cure_keys(prompts=40, first=1, **keys):
    """People give the first letter `first` times as often as each other."""
    clusters = [{"count": first if each == "a" else 1, "answers": [each]} for each in LETTERS]
    rows = [{"prompt": f"{number}? ", "clusters": clusters} for number in range(prompts)]
    given = {"model_name_or_path": "run", "eval_file": write_jsonl("held_out.jsonl", rows), "output_dir": "out"}
    return given | {"num_samples": 8, "max_new_tokens": 1} | keys
