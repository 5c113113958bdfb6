"""Checkpoints that hold their weights only as the shards of ZeRO-3 or FSDP."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from peft import PeftModel, set_peft_model_state_dict
from torch import Tensor
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from transformers import PreTrainedModel

from trl_coverage.core.run_files import WEIGHT_FILES
from trl_coverage.errors import SetupError, missing_extra, refuse

_WHOLE = (*(name for name in WEIGHT_FILES if name.endswith(".safetensors")), "pytorch_model.bin*", "adapter_model.bin")
_FSDP_SHARDS, _FSDP_FILE, _ZERO_SHARDS = "pytorch_model_fsdp_0", "pytorch_model_fsdp.bin", "global_step*/*_states.pt"


def whole_weights(folder: Path) -> list[Path]:
    return sorted(path for pattern in _WHOLE if "/" not in pattern for path in folder.glob(pattern))


def shard_files(checkpoint: Path) -> list[Path]:
    """None of a checkpoint that holds a whole model or adapter too."""
    patterns = () if whole_weights(checkpoint) else (f"{_FSDP_SHARDS}/*", _FSDP_FILE, _ZERO_SHARDS)
    return sorted(path for pattern in patterns for path in checkpoint.glob(pattern))


def load_shards(model: PreTrainedModel | PeftModel, checkpoint: Path) -> None:
    """Into the final model of the same run."""
    weights = {name.replace("_checkpoint_wrapped_module.", ""): each for name, each in _gathered(checkpoint).items()}
    if isinstance(model, PeftModel):
        saved = {name.replace(".modules_to_save", "").replace(".default", ""): each for name, each in weights.items()}
        found = set_peft_model_state_dict(model, {name: each for name, each in saved.items() if ".ref." not in name})
        missing = [name for name in found.missing_keys if ".default" in name]
    else:
        found, distinct = model.load_state_dict(weights, strict=False), dict(model.named_parameters())
        missing = [name for name in found.missing_keys if name in distinct]
    if odd := [*missing, *found.unexpected_keys]:
        raise SetupError(f"The shards in {checkpoint} are not of this run's model: they differ in `{odd[0]}`.")


def _gathered(checkpoint: Path) -> dict[str, Tensor]:
    if (checkpoint / _FSDP_FILE).is_file():
        return torch.load(checkpoint / _FSDP_FILE, map_location="cpu", mmap=True)
    if (checkpoint / _FSDP_SHARDS).is_dir():
        with TemporaryDirectory() as folder:
            dcp_to_torch_save(checkpoint / _FSDP_SHARDS, f"{folder}/whole.pt")
            return torch.load(f"{folder}/whole.pt", map_location="cpu")["model"]
    refuse(missing_extra("A checkpoint of ZeRO-3 shards", "deepspeed", "deepspeed"))
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    return get_fp32_state_dict_from_zero_checkpoint(str(checkpoint), exclude_frozen_parameters=True)
