"""The private names of TRL's `KTOTrainer` that we use."""

from torch import Tensor
from torch.nn import Module

from .dpo_trainer import reference_module
from .swapping import swapped
from .trainers import KTOTrainer
from .types import Call


def reference_log_probs(trainer: KTOTrainer, batch: Call) -> Tensor:
    """[B, 1] summed log-probabilities of the completions under a KTO trainer's reference."""
    if trainer.precompute_ref_logps:
        return batch["ref_logps"][:, None]
    return _score(trainer, reference_module(trainer), batch)


def policy_log_probs(trainer: KTOTrainer, batch: Call) -> Tensor:
    """[B, 1] the same under the policy, without gradients."""
    with swapped(trainer, ref_model=trainer.model):  # TRL leaves the adapter on when there is a reference model
        return _score(trainer, trainer.model, batch)


def _score(trainer: KTOTrainer, model: Module, batch: Call) -> Tensor:
    with swapped(trainer, calculate_KL=False):  # or it would also score each prompt with another's completion
        return trainer.compute_ref_log_probs(model, batch)[0][:, None]
