"""A second temperature from TRL's logits-free head, for one more pass of that head and none of the layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor
from torch.nn import Module
from torch.nn.functional import pad
from transformers import PreTrainedModel
from transformers.utils import ModelOutput
from trl.trainer.utils import FusedCausalLMOutput, add_fused_lm_head

from trl_coverage.core.models import underlying
from trl_coverage.objectives.tokens import IGNORED

from .types import Call


@dataclass
class TemperedOutput(FusedCausalLMOutput):
    """They travel in the model's output, where DDP, ZeRO and FSDP look for what the backward pass will start from."""

    tempered_log_probs: Tensor | None = None


class _HeadAlone:
    """To `add_fused_lm_head`, a model whose layers return what they are given."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.config, self.get_output_embeddings = model.config, model.get_output_embeddings

    def base_model(self, states: ModelOutput, **_: object) -> ModelOutput:
        return states

    def forward(self, states: ModelOutput, **_: object) -> FusedCausalLMOutput:
        raise TypeError("The head alone gives no logits.")


@contextmanager
def also_tempered(model: Module, temperature: float) -> Iterator[None]:
    """Within this block the head also scores softmax(z / temperature), and its output is a `TemperedOutput`."""
    base, call, scored = underlying(model), Call(), list[Tensor]()
    head = _HeadAlone(base)
    add_fused_lm_head(head, temperature)

    def see_call(_: Module, __: object, given: Call) -> None:
        nonlocal call
        call = given

    def score(_: Module, __: object, states: ModelOutput) -> None:
        if call.get("fused_lm_head"):
            name = "labels" if call.get("shift_labels") is None else "shift_labels"
            soft_prompt = states.last_hidden_state.size(1) - call[name].size(1)
            labels = {name: pad(call[name], (soft_prompt, 0), value=IGNORED)}
            scored.append(head.forward(states, **labels, fused_lm_head=True, output_router_logits=False).log_probs)

    def attach(_: Module, __: object, output: ModelOutput) -> TemperedOutput | None:
        return TemperedOutput(**output, tempered_log_probs=scored.pop()) if scored else None

    with (
        model.register_forward_pre_hook(see_call, with_kwargs=True),
        base.base_model.register_forward_hook(score),
        model.register_forward_hook(attach, prepend=True),
    ):
        yield
