"""What TRL's trainers pass around, and leave unnamed."""

from typing import Any, TypeAlias

from datasets import Dataset, IterableDataset
from torch import Tensor
from transformers.utils import ModelOutput

REFERENCE_KEYS = ("ref_chosen_logps", "ref_rejected_logps")
REWARDS_KEY = "target_rewards"
Call = dict[str, Any]  # a row, a batch, or the keywords of a forward pass
Trial = object  # of a hyperparameter search; None outside one
Data: TypeAlias = Dataset | IterableDataset
Loss: TypeAlias = Tensor | tuple[Tensor, ModelOutput]  # with the outputs where they are asked for
