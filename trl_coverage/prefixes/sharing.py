"""Giving prefix sharing to a trainer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import TypeVar
from weakref import WeakSet

import trl
from accelerate.utils import gather_object
from torch.nn import Module

from trl_coverage.compat.dpo_trainer import supply_reference
from trl_coverage.compat.model_internals import attention_of
from trl_coverage.compat.products import quick_products
from trl_coverage.compat.stock_trainer import wrap_method
from trl_coverage.compat.trainers import DPOTrainer, SFTTrainer
from trl_coverage.compat.types import Call
from trl_coverage.errors import SetupError

from .comparison import disagreement
from .forward import on_prefix_trees
from .references import ReferenceMemory
from .support import obstacle_to_sharing

T = TypeVar("T")
_already_sharing = WeakSet[object]()


def share_prefixes(trainer: trl.SFTTrainer | trl.DPOTrainer) -> None:
    """Make an `SFTTrainer` or `DPOTrainer` run shared prefixes once, and no padding. See docs/explanation/speed.md.

    Results stay the same up to rounding. Where they would not, the stock path is kept and the reason is printed.
    """
    if not isinstance(trainer, SFTTrainer | DPOTrainer):
        raise SetupError(f"`share_prefixes` needs an `SFTTrainer` or a `DPOTrainer`; got {type(trainer).__name__}.")
    if trainer in _already_sharing:
        return
    _already_sharing.add(trainer)
    sharing = _Sharing(trainer)
    wrap_method(trainer, "compute_loss", sharing.hooked())
    wrap_method(trainer, "training_step", quick_products(trainer.args.device))  # for the backward pass
    if isinstance(trainer, DPOTrainer):
        wrap_method(trainer, "compute_ref_log_probs", sharing.for_one_model)
        memory = ReferenceMemory(trainer)
        supply_reference(trainer, lambda batch: memory.log_probs(batch) if sharing.is_on_for_all else None)


class _Sharing:
    """The models carry hooks only while the trainer scores a batch, and are judged anew for each."""

    def __init__(self, trainer: SFTTrainer | DPOTrainer) -> None:
        self.trainer, self.is_on_for_all = trainer, False
        self._told: set[str] = set()
        self._is_hooked = False
        self._unwrapped = lru_cache(3)(trainer.accelerator.unwrap_model)  # it walks every module
        self._compared: dict[tuple[int, str], str | None] = {}

    def tell(self, message: str) -> None:
        if message not in self._told and self.trainer.is_world_process_zero():
            self._told.add(message)
            print(message, flush=True)

    def models(self, only: Module | None) -> list[Module]:
        """Those that can share."""
        trainer, self.is_on_for_all = self.trainer, False
        if obstacle := _obstacle_in_settings(trainer):
            self.tell(f"Prefix sharing is off: {obstacle}.")
            return []
        reference = getattr(trainer, "ref_model", None)  # the policy itself, while a probe scores that
        roles = {"": trainer.model, " for the reference": None if reference is trainer.model else reference}
        models = {role: each for role, each in roles.items() if each is not None}
        if only is not None:  # while references are precomputed, a sharded policy cannot run yet
            models = {role: only for role, each in models.items() if self._unwrapped(each) is self._unwrapped(only)}
        obstacles = {role: self._obstacle_in(model) for role, model in models.items()}
        for role, obstacle in obstacles.items():
            self.tell(f"Prefix sharing is off{role}: {obstacle}." if obstacle else f"Prefix sharing is on{role}.")
        self.is_on_for_all = not any(obstacles.values())
        return [self._unwrapped(model) for role, model in models.items() if not obstacles[role]]

    def _obstacle_in(self, wrapped: Module) -> str | None:
        """The comparison waits for the first batch, because a sharded model cannot run before that."""
        model = self._unwrapped(wrapped)
        if obstacle := obstacle_to_sharing(model):
            return obstacle
        if (key := (id(model), attention_of(model.config))) not in self._compared:
            found = gather_object([disagreement(wrapped, model, self.trainer.args.device)])
            self._compared[key] = next(filter(None, found), None)
        return self._compared[key]

    def for_one_model(self, method: Callable[[Module, Call], T]) -> Callable[[Module, Call], T]:
        def shared(model: Module, inputs: Call) -> T:
            with self.hooked(model):
                return method(model, inputs)

        return shared

    @contextmanager
    def hooked(self, only: Module | None = None) -> Iterator[None]:
        with ExitStack() as hooks:
            if not self._is_hooked:
                hooks.enter_context(quick_products(self.trainer.args.device))
                for model in self.models(only):
                    hooks.enter_context(on_prefix_trees(model, self.tell))
                self._is_hooked = True
                hooks.callback(setattr, self, "_is_hooked", False)
            yield


def _obstacle_in_settings(trainer: SFTTrainer | DPOTrainer) -> str | None:
    if trainer.args.neftune_noise_alpha is not None:
        return "NEFTune scales its noise by the padded length"
    if trainer.args.torch_compile:
        return "`torch_compile` would compile every tree anew"
    if trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size() > 1:
        return "tensor, context and sequence parallelism split the batch themselves"
    return None
