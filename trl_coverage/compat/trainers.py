"""The stock trainers. To a type checker they are already built, so that their model and config have exact types."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import trl
    from transformers import PreTrainedModel
    from trl.trainer.base_trainer import _BaseTrainer

    from trl_coverage.core.models import Processor

    from .types import Data

    class Trainer(_BaseTrainer):
        model: PreTrainedModel
        processing_class: Processor
        eval_dataset: Data | dict[str, Data] | None

    class SFTTrainer(Trainer, trl.SFTTrainer):
        args: trl.SFTConfig
        ref_model: PreTrainedModel | None  # set by us, where an objective needs the start model

    class DPOTrainer(Trainer, trl.DPOTrainer):
        args: trl.DPOConfig

    class KTOTrainer(DPOTrainer):
        """In all that we use of it."""

        calculate_KL: bool

else:
    from transformers import Trainer
    from trl import DPOTrainer, KTOTrainer, SFTTrainer

__all__ = ["DPOTrainer", "KTOTrainer", "SFTTrainer", "Trainer"]
