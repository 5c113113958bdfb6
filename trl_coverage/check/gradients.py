"""Each loss's gradient on the device, against the padded path in float32 on the CPU."""

import re
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from peft import LoraConfig, get_peft_model
from torch.nn import Module
from transformers import BitsAndBytesConfig, TrainerCallback

from trl_coverage.objectives.preference import MARGIN_LOSSES
from trl_coverage.objectives.sft import OBJECTIVES

from .made_up import TINY, Writer, random_model, word_tokenizer
from .trainers import OUR_DPO, OUR_SFT, silence, trained
from .types import Finding

FOUR_BITS = "c_div, with LoRA on 4-bit weights"
LARGE_TREES = ["nll, on a large tree", "cal_dpo, on a large tree"]  # which a GPU attends to in another way
LOSSES = [*OBJECTIVES, *MARGIN_LOSSES, *LARGE_TREES]
ALLOWED = {"float32": 1e-3, "float16": 0.02, "bfloat16": 0.08}
STEPS = 2  # the second has the first one's state. In float16 the loss scale needs more to settle
FLOAT16_STEPS = 14


class Mode(NamedTuple):
    device: str
    dtype: str = "float32"
    shared: bool = False


def check_gradients(device: str) -> Iterator[Finding]:
    dtypes = ["float32", "bfloat16"] + ["float16"] * (device != "cpu")
    modes = [*(Mode(device, dtype, shared=True) for dtype in dtypes), Mode(device, "bfloat16")]
    cases = [(loss, mode) for loss in LOSSES for mode in modes]
    cases += [(FOUR_BITS, Mode(device, "bfloat16", shared=True))] * bool(find_spec("bitsandbytes"))
    # accelerate keeps one device for each process.
    with ProcessPoolExecutor(1, get_context("spawn"), silence) as apart:
        expected = {loss: apart.submit(gradient, loss, Mode("cpu")) for loss in dict(cases)}
        found = [gradient(*case) for case in cases]
        for (loss, mode), actual in zip(cases, found, strict=True):
            wanted, path = expected[loss].result(), "shared" if mode.shared else "padded"
            error = np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)
            yield Finding(f"Gradient of {loss}, {mode.dtype}, {path}", float(error), ALLOWED[mode.dtype])


class LastGradient(TrainerCallback):
    def on_pre_optimizer_step(self, *_: object, **given: Any) -> None:
        self.flat = flat_gradient(given["model"])


def flat_gradient(model: Module) -> torch.Tensor:
    return torch.cat([p.grad.flatten().float().cpu() for p in model.parameters() if p.grad is not None])


def gradient(case: str, mode: Mode) -> NDArray:
    """Of one batch, which is trained on again and again at a rate of zero. NaN if it should be shared and is not."""
    loss, scale = case.partition(",")[0], 16 if case in LARGE_TREES else 1
    writer, last = Writer(TINY.vocab_size), LastGradient()
    parts: dict[str, Any] = {"model": random_model(TINY, torch.float32, "cpu"), "callbacks": [last]}
    parts["processing_class"] = word_tokenizer(TINY.vocab_size)
    settings: dict[str, Any] = {
        "use_cpu": mode.device == "cpu",
        "bf16": mode.dtype == "bfloat16",
        "fp16": mode.dtype == "float16",
        "share_prefixes": mode.shared,
        "max_steps": FLOAT16_STEPS if mode.dtype == "float16" else STEPS,
        "per_device_train_batch_size": 12,
        "learning_rate": 0.0,
        "max_grad_norm": 1e9,  # clipping is what takes float16's loss scale out
    }
    with TemporaryDirectory() as folder:
        if case == FOUR_BITS:
            parts |= _in_four_bits(parts["model"], folder, mode)
            settings["model_init_kwargs"] = {"use_kernels": False}  # they would come from the Hub
        if loss in MARGIN_LOSSES:
            parts["ref_model"] = random_model(TINY._replace(initializer_range=0.09), torch.float32, "cpu")
            kind, rows, own = OUR_DPO, writer.pairs(12, 10 * scale, 5 * scale), {"loss_type": [loss], "drift_steps": 0}
        else:
            kind, rows, own = OUR_SFT, writer.answers(3, 4, 20 * scale, 10 * scale), {"loss_type": loss}
        _, printed = trained(kind, rows, parts, settings | own | ({"trunc_window": 12} if "trunc" in loss else {}))
    return last.flat.numpy() * (np.nan if re.search("Prefix sharing is (off|skipped)", printed) else 1)


def _in_four_bits(model: Any, folder: str, mode: Mode) -> dict[str, Any]:
    model.save_pretrained(f"{folder}/base")
    word_tokenizer(TINY.vocab_size).save_pretrained(f"{folder}/base")
    model.name_or_path = f"{folder}/base"
    lora = LoraConfig(task_type="CAUSAL_LM", r=8, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(model, lora).save_pretrained(f"{folder}/adapter")
    quantized = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=mode.dtype)
    return {"model": f"{folder}/adapter", "quantization_config": quantized}
