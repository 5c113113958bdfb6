"""The configuration of `CoverageSFTTrainer`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields

from trl import SFTConfig

from trl_coverage.core.keys import key
from trl_coverage.errors import did_you_mean, refuse
from trl_coverage.objectives.base import out_of_range
from trl_coverage.objectives.sft import OBJECTIVES, ObjectiveSettings
from trl_coverage.training.callbacks.precision_recall_settings import CoverageEvalSettings
from trl_coverage.training.common.arguments import SharingSettings, fall_back_to_cpu, settings_in


@dataclass
class CoverageSFTConfig(CoverageEvalSettings, SharingSettings, ObjectiveSettings, SFTConfig):
    """`SFTConfig`, with more values for `loss_type` and their settings. See docs/reference/sft-losses.md."""

    loss_type: str = field(
        default="nll",
        metadata={
            "help": "For recall: `truncr`, `c_div`, `lambda_pr`, `gem`, `branch_gem`. For precision: `trunc`, "
            "`gold`, `tailr`, `dft`.",
            "choices": [*OBJECTIVES, "chunked_nll"],  # TRL turns the last into `nll`
        },
    )
    group_by_prompt: bool = key(
        False, "Put the rows of a prompt in one batch. Much faster where prompts repeat, but less varied."
    )

    def __post_init__(self) -> None:
        fall_back_to_cpu(self)
        super().__post_init__()
        refuse([*sft_problems(self), *self.coverage_problems()])
        self.warn_if_unread()


def sft_problems(args: SFTConfig) -> Iterator[str]:
    loss_type = args.loss_type
    yield from dict.fromkeys(each for kind in OBJECTIVES.values() for each in out_of_range(settings_in(args, kind)))
    if getattr(args, "group_by_prompt", False) and (args.packing or args.train_sampling_strategy != "random"):
        yield "`group_by_prompt` orders the rows itself: remove `packing` and `train_sampling_strategy`."
    if not isinstance(loss_type, str) or loss_type not in OBJECTIVES:
        hint = did_you_mean(str(loss_type), OBJECTIVES)
        yield f"`loss_type` must be one of {', '.join(OBJECTIVES)}; got {loss_type!r}.{hint}"
    elif loss_type != "nll":
        if args.label_smoothing_factor:
            yield f"`label_smoothing_factor` would replace the `{loss_type}` loss. Set it to 0."
        if OBJECTIVES[loss_type].needs_whole_sequences and args.packing and args.packing_strategy != "bfd":
            yield (
                f"`{loss_type}` needs whole sequences, and `packing_strategy: {args.packing_strategy}` cuts them "
                "across rows. Use `packing_strategy: bfd`."
            )


def unread_settings(args: SFTConfig) -> list[str]:
    """Settings changed from their defaults that the chosen objective does not read."""
    read = [] if args.loss_type == "nll" else [each.name for each in fields(OBJECTIVES[args.loss_type])]
    unread = (each for each in fields(ObjectiveSettings) if each.name not in read)
    return [each.name for each in unread if getattr(args, each.name, each.default) != each.default]
