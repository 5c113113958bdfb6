"""Our trainers against TRL's, step by step, with LoRA."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import cycle, islice
from typing import Any

from transformers import PreTrainedTokenizerBase

from trl_coverage.compat.trainers import Trainer
from trl_coverage.compat.types import Call
from trl_coverage.core.modes import without_cudnn_attention
from trl_coverage.data.types import Row
from trl_coverage.objectives.tokens import IGNORED
from trl_coverage.prefixes.folding import fold

from .race import Track, Turn, lora
from .trainers import OUR_DPO, OUR_SFT, STOCK_DPO, STOCK_SFT, Kind, trained
from .types import Speed

PACKED_ROW = 256  # tokens


@without_cudnn_attention()  # as a careful user would, where shapes vary
def race_dpo(track: Track, job: str, rows: list[Row], tokenizer: PreTrainedTokenizerBase, **settings: Any) -> Speed:
    make = partial(_trainer, track, rows, tokenizer)
    stock = make(STOCK_DPO, **settings)
    ours, later = (make(OUR_DPO, drift_steps=0, **settings) for _ in range(2))
    batches, ours.state.num_train_epochs, later.state.num_train_epochs = _first_batches(stock, track.turns), 1, 3
    by_length = _sorted_batches(
        stock, track.turns, lambda row: len(row["prompt_ids"]) + max(len(row["chosen_ids"]), len(row["rejected_ids"]))
    )
    for batch in batches:  # the first epoch, which leaves the references in memory
        later.prediction_step(later.model, batch, prediction_loss_only=True)
    contenders = {"stock": _turns(stock, batches), "ours": _turns(ours, batches), "sorted": _turns(stock, by_length)}
    contenders[aside := "ours in a later epoch"] = _turns(later, batches)
    return track.race(job, contenders, partial(_operations, track, batches[1:], passes=3), [aside])


def race_sft(
    track: Track,
    job: str,
    rows: list[Row],
    tokenizer: PreTrainedTokenizerBase,
    size: int,
    *,
    lengths_vary: bool = True,
    group_by_prompt: bool = False,
) -> Speed:
    make = partial(_trainer, track, rows, tokenizer, per_device_train_batch_size=size, max_length=None)
    attention: AbstractContextManager[None] = without_cudnn_attention() if lengths_vary else nullcontext()
    with attention:
        stock, ours = make(STOCK_SFT), make(OUR_SFT, loss_type="c_div", group_by_prompt=group_by_prompt)
        batches = _first_batches(ours, track.turns)
        contenders = {"stock": _turns(stock, batches), "ours": _turns(ours, batches)}
        if lengths_vary:
            per_batch = max(round(contenders["stock"][0].amount / PACKED_ROW), 1)
            packing = make(STOCK_SFT, packing=True, max_length=PACKED_ROW, per_device_train_batch_size=per_batch)
            contenders["sorted"] = _turns(stock, _sorted_batches(stock, track.turns, lambda row: len(row["input_ids"])))
            contenders["packed"] = _turns(packing, _first_batches(packing, track.turns))
        return track.race(job, contenders, partial(_operations, track, batches[1:], passes=2))


def _trainer(track: Track, rows: list[Row], tokenizer: PreTrainedTokenizerBase, kind: Kind, **settings: Any) -> Trainer:
    """One step sets everything up, and the timed ones go on from there."""
    parts = {"model": copy.deepcopy(track.model), "processing_class": tokenizer, "peft_config": lora()}
    settings |= {"use_cpu": not track.on_gpu, "bf16": track.on_gpu, "max_steps": 1}
    # TRL's own padding to a multiple of 128 is for cuDNN's sake, and would only slow it here.
    trainer, _ = trained(kind, rows, parts, settings | {"pad_to_multiple_of": None})
    trainer.is_in_train = True
    return trainer


def _turns(trainer: Any, batches: Sequence[Call]) -> list[Turn]:
    def step(batch: Call) -> None:
        trainer.training_step(trainer.model, dict(batch))
        trainer.optimizer.step()
        trainer.optimizer.zero_grad()

    return [Turn(partial(step, batch), _real_tokens(batch)) for batch in batches]


def _real_tokens(batch: Call) -> int:
    if "attention_mask" in batch:
        return int(batch["attention_mask"].sum())
    return sum(int(row.nonzero().max()) + 1 for row in batch["labels"] != IGNORED)  # packed, less the padding


def _first_batches(trainer: Trainer, turns: int) -> list[Call]:
    return [*islice(cycle(trainer.get_train_dataloader()), turns + 1)]


def _sorted_batches(trainer: Any, turns: int, length: Callable[[dict[str, list[int]]], int]) -> list[Call]:
    """From a perfect sort by length, spread evenly over it: the most that length grouping can give."""
    rows, size = sorted(trainer.train_dataset, key=length), trainer.args.per_device_train_batch_size
    starts = [len(rows) // 2, *(int((turn + 0.5) / turns * (len(rows) - size)) for turn in range(turns))]
    return [trainer.data_collator(rows[start : start + size]) for start in starts]


def _operations(track: Track, batches: Sequence[Call], passes: int) -> float:
    total = 0.0
    for batch in batches:
        tokens = batch["input_ids"]
        labels = batch["labels"] if "labels" in batch else tokens.where(batch["completion_mask"] > 0, IGNORED)
        folded = fold(tokens, labels, batch["attention_mask"], None)
        depths, predictions = folded.tree.depths, len(set(folded.head_nodes.tolist()))
        total += track.operations(len(depths), int((depths + 1).sum()), predictions, passes)
    return total
