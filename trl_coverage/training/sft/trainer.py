"""Supervised fine-tuning with a coverage objective."""

import logging
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import Module
from transformers import TrainingArguments
from transformers.utils import ModelOutput
from trl import SFTConfig, SFTTrainer

from trl_coverage.compat.first_rank_loading import loading_on_first_rank
from trl_coverage.compat.fused_head import HeadTap, loss_bypassed
from trl_coverage.compat.sft_trainer import SFTHooks, as_plain_nll, count_tokens_per_step
from trl_coverage.compat.stock_trainer import by_name
from trl_coverage.compat.trainer_hooks import data_seed
from trl_coverage.compat.types import Call, Loss
from trl_coverage.core.models import ModelOrName
from trl_coverage.errors import SetupError, refuse
from trl_coverage.objectives.sft import OBJECTIVES
from trl_coverage.objectives.tokens import Tokens
from trl_coverage.prefixes.sharing import share_prefixes
from trl_coverage.training.callbacks.coverage_meter import CoverageMeter
from trl_coverage.training.callbacks.precision_recall import add_if_configured
from trl_coverage.training.common.adapters import adapter_loaded
from trl_coverage.training.common.arguments import (
    as_config,
    default_output_dir,
    launch_problems,
    settings_in,
    wants_sharing,
)
from trl_coverage.training.common.papers import cite
from trl_coverage.training.common.proof import prove_on_untested_versions
from trl_coverage.training.common.rows import prepare_sft_rows, with_standard_rows
from trl_coverage.training.common.safeguards import Safeguards
from trl_coverage.training.common.saved_model import start_model

from .config import CoverageSFTConfig, sft_problems, unread_settings
from .prompt_groups import PromptGroupSampler
from .reweighting import Reweighting
from .start_model import freeze_start_model
from .vocabulary import template_adopted

logger = logging.getLogger(__name__)


class CoverageSFTTrainer(Safeguards, SFTHooks):
    """`SFTTrainer` with per-token weights chosen by `args.loss_type`.

    It takes the same arguments, and `model` may also name a saved adapter. See docs/reference/sft-losses.md.
    """

    prepare_rows = staticmethod(prepare_sft_rows)

    def __init__(
        self,
        model: ModelOrName,
        args: TrainingArguments | None = None,
        *more: object,
        coverage_meter: CoverageMeter | None = None,
        **named: object,
    ) -> None:
        kwargs: Call = by_name(SFTTrainer, more) | named
        args = as_config(args or CoverageSFTConfig(output_dir=default_output_dir(model, "SFT")), SFTConfig)
        refuse(sft_problems(args))
        kwargs, self.started_from = with_standard_rows(kwargs, args), start_model(model, args)
        loss_type = args.loss_type
        objective = settings_in(args, OBJECTIVES[loss_type])
        if loss_type != "nll" and kwargs.get("compute_loss_func") is not None:
            raise SetupError(f"`compute_loss_func` would replace the `{loss_type}` loss. Use one or the other.")
        if (unread := unread_settings(args)) and args.process_index == 0:
            logger.warning(f"`loss_type: {loss_type}` does not use {', '.join(f'`{name}`' for name in unread)}.")

        prove_on_untested_versions(loss_type)
        with (
            loading_on_first_rank(args),
            adapter_loaded(model, args, kwargs) as loaded,
            template_adopted(args, loaded) as stock_kwargs,
            as_plain_nll(args),
        ):
            super().__init__(args=args, **stock_kwargs)

        refuse(launch_problems(self, None if loss_type == "nll" else loss_type))
        if loss_type not in ("nll", "dft"):  # those two stay exactly as in TRL
            count_tokens_per_step(self)
        if objective.needs_start_model:
            freeze_start_model(self, stock_kwargs.get("peft_config"))
        if wants_sharing(args):
            share_prefixes(self)
        if getattr(args, "group_by_prompt", False):
            self.train_sampler = PromptGroupSampler(self.train_dataset, args.train_batch_size, data_seed(args))
        cite(self, loss_type)
        self._reweighting = Reweighting(self, loss_type, objective)
        self.add_callback(self._reweighting)
        add_if_configured(self, kwargs.get("eval_dataset"), coverage_meter)

    def compute_loss(
        self, model: Module, inputs: Call, return_outputs: bool = False, num_items_in_batch: Tensor | int | None = None
    ) -> Loss:
        """TRL's loss on reweighted log-probabilities in training, and plain NLL in evaluation."""
        training = self.model.training
        needs_gradient = training and torch.is_grad_enabled() and self._reweighting.loss_type != "nll"
        seen: list[Tokens] = []

        def reweigh(output: ModelOutput, call: Call) -> None:
            if needs_gradient and not output.log_probs.requires_grad:
                return  # an extra pass by a subclass, such as a teacher's
            tokens = Tokens.from_batch(output.log_probs, output.label_mask, call.get("position_ids"))
            seen.append(tokens)
            if training:
                output.log_probs = self._reweighting.weighted_terms(tokens, output, call)

        with as_plain_nll(self.args), self._reweighting.scoring() if training else nullcontext():
            result = super().compute_loss(
                HeadTap(model, reweigh), inputs, return_outputs=return_outputs, num_items_in_batch=num_items_in_batch
            )
        if not seen and self._reweighting.loss_type != "nll":
            raise loss_bypassed(self, self._reweighting.loss_type)
        if training or not seen:
            return result
        nll = -seen[0].log_q.sum() / max(len(seen[0].log_q), 1)
        return (nll, result[1]) if return_outputs else nll

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs or "train_loss" in logs:
            logs.update(self._reweighting.flush_metrics())
        super().log(logs, start_time)
