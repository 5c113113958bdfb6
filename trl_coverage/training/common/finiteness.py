"""Stopping on NaN or infinity. transformers would hide it from the log, apply it, and rotate good checkpoints out."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from trl_coverage.compat.sharding import local_shard
from trl_coverage.compat.trainers import Trainer
from trl_coverage.errors import TrainingError

MOST_SKIPPED_STEPS = 50  # in a row; a loss scale that halves at each has reached its floor by then


class FinitenessGuard:
    """Every rank must make each check, and all of them raise together."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self._losses, self._skipped = trainer, list[Tensor](), 0

    def see_loss(self, loss: Tensor) -> None:
        self._losses.append(loss.detach().isfinite().all())

    def check_step(self, gradient_norm: Tensor | float | None) -> None:
        """Before the optimizer's step."""
        norm = gradient_norm.full_tensor() if isinstance(gradient_norm, DTensor) else gradient_norm
        norm = 0.0 if norm is None else norm
        losses, self._losses = self._losses, []
        step = self.trainer.state.global_step + 1
        loss_is_finite, norm_is_finite = self._on_all_ranks(losses, [torch.as_tensor(norm).isfinite()])
        if not loss_is_finite:
            raise self._error(f"The loss of step {step} is not finite.")
        self._skipped = 0 if norm_is_finite else self._skipped + 1
        # With a loss scale, an overflow is how the scale is found, and the step is skipped.
        if self._skipped > (MOST_SKIPPED_STEPS if self._uses_fp16 else 0):
            raise self._error(f"The gradient of step {step} is not finite, although its loss is.")

    def check_weights(self) -> None:
        trained = (local_shard(each) for each in self.trainer.model.parameters() if each.requires_grad)
        if not self._on_all_ranks([each.isfinite().all() for each in trained])[0]:
            raise self._error(f"The update of step {self.trainer.state.global_step} made the weights non-finite.")

    @property
    def _uses_fp16(self) -> bool:
        return self.trainer.accelerator.mixed_precision == "fp16"

    def _on_all_ranks(self, *groups: list[Tensor]) -> list[bool]:
        device = self.trainer.args.device
        own = [torch.stack([torch.tensor(True, device=device), *(f.to(device) for f in each)]).all() for each in groups]
        return self.trainer.accelerator.gather(torch.stack(own).int()[None]).all(dim=0).tolist()

    def _error(self, what: str) -> TrainingError:
        return TrainingError(" ".join([what, *self._causes(), "Training stopped, and no checkpoint holds that step."]))

    def _causes(self) -> Iterator[str]:
        trainer, args = self.trainer, self.trainer.args
        if self._uses_fp16 or trainer.model.dtype == torch.float16:
            yield "float16 overflows easily: use `bf16: true`, with `dtype` bfloat16 or float32."
        if getattr(args, "max_token_weight", 1) is None:
            yield "A very unlikely token can get a huge weight: set `max_token_weight`."
        if trainer.state.global_step:
            yield f"If the loss was rising, lower `learning_rate` ({args.learning_rate:g}) or `max_grad_norm`."
        else:
            yield "No update was made yet, so the cause is in the starting weights, the data or the loss's settings."
