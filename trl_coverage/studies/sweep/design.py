"""Which samples choose the temperature, and which are reported."""

from dataclasses import dataclass

from trl_coverage.core.intervals import ENOUGH_PROMPTS
from trl_coverage.data.prompts import Prompt
from trl_coverage.errors import SetupError

from .config import FEWEST_BLOCKS


@dataclass(frozen=True)
class Split:
    prompts: list[Prompt]
    blocks: range  # block b of a prompt is its samples b * budget to (b + 1) * budget


@dataclass(frozen=True)
class Design:
    """With enough prompts, they are split in two. With few, each split has its own blocks of samples of them all."""

    budget: int
    selection: Split
    test: Split

    @property
    def by_blocks(self) -> bool:
        return len(self.test.blocks) > 1

    @property
    def samples_per_prompt(self) -> int:
        return self.budget * self.test.blocks.stop


def default_blocks(num_prompts: int) -> int:
    return FEWEST_BLOCKS if num_prompts < ENOUGH_PROMPTS else 0


def plan(prompts: list[Prompt], budget: int, blocks: int) -> Design:
    if blocks:
        return Design(budget, Split(prompts, range(blocks)), Split(prompts, range(blocks, 2 * blocks)))
    if len(prompts) < 2:
        raise SetupError(f"One prompt cannot be split in two. Set `num_blocks: {FEWEST_BLOCKS}`.")
    # By id, so that every model is reported on the same prompts, whatever the order of the file.
    ordered = sorted(prompts, key=lambda prompt: prompt.id)
    return Design(budget, Split(ordered[1::2], range(1)), Split(ordered[::2], range(1)))
