"""One rank of a distributed test: runs each `trl-coverage` command line that a JSON file lists."""

import json
import os
import sys
from pathlib import Path

import torch
from accelerate import PartialState
from accelerate.utils import DistributedType
from transformers import Trainer, training_args

from trl_coverage.cli.main import main


def run(plan):
    # Without a GPU, accelerate picks no backend for DeepSpeed or FSDP and counts one process.
    if plan["backend"] != "ddp":
        kind = DistributedType.MULTI_GPU if plan["backend"] == "fsdp2" else DistributedType.MULTI_CPU
        PartialState._prepare_backend = lambda *_: ("gloo", kind)
        PartialState.set_device = lambda state: setattr(state, "device", torch.device("cpu"))
        training_args.is_torch_bf16_gpu_available = lambda: True

    def train(trainer, *args, stock=Trainer.train, **kwargs):
        trainer.loaded_weights = bool(trainer.model.get_input_embeddings().weight.any())
        return stock(trainer, *args, **kwargs)

    def end(trainer):
        """Say how the run was really distributed, and keep the process group for the next one."""
        facts = {
            "world_size": trainer.accelerator.num_processes,
            "loaded_weights": trainer.loaded_weights,
            "wrapper": type(trainer.model_wrapped).__name__,
            "zero_stage": trainer.deepspeed.zero_optimization_stage() if trainer.is_deepspeed_enabled else None,
        }
        Path(trainer.args.output_dir, f"rank{os.environ['RANK']}.json").write_text(json.dumps(facts))
        trainer.accelerator.wait_for_everyone()

    Trainer.train, Trainer.end = train, end
    PartialState.destroy_process_group = lambda *_: None
    for command in plan["commands"]:
        assert main(command) == ("diverged" in command)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    run(json.loads(Path(sys.argv[1]).read_text()))
