"""Our trainers against TRL's, step by step, with LoRA."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import cycle, islice
from typing import Any

from transformers import PreTrainedTokenizerBase

from trl_coverage.compat.products import onednn_is_faster, quick_products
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
    """In a first epoch, where both sides run the reference."""
    make = partial(_trainer, track, rows, tokenizer)
    stock, ours = make(STOCK_DPO, **settings), make(OUR_DPO, drift_steps=0, **settings)
    batches, ours.state.num_train_epochs = _first_batches(stock, track.turns), 1
    by_length = _sorted_batches(
        stock, track.turns, lambda row: len(row["prompt_ids"]) + max(len(row["chosen_ids"]), len(row["rejected_ids"]))
    )
    peers = {"TRL, sorted": _turns(stock, by_length)}
    if track.on_gpu:  # on a CPU, padding always costs more than it saves
        peers["TRL"] = _turns(stock, batches)
    return _race(track, job, _turns(ours, batches), peers, partial(_operations, track, batches[1:], passes=3))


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
        batches, peers = _first_batches(ours, track.turns), dict[str, list[Turn]]()
        if lengths_vary:
            per_batch = max(round(_real_tokens(batches[0]) / PACKED_ROW), 1)
            packing = make(STOCK_SFT, packing=True, max_length=PACKED_ROW, per_device_train_batch_size=per_batch)
            peers["TRL, sorted"] = _turns(stock, _sorted_batches(stock, track.turns, lambda row: len(row["input_ids"])))
            peers["TRL, packed"] = _turns(packing, _first_batches(packing, track.turns))
        if track.on_gpu or not lengths_vary:
            peers["TRL"] = _turns(stock, batches)
        return _race(track, job, _turns(ours, batches), peers, partial(_operations, track, batches[1:], passes=2))


def _race(
    track: Track, job: str, ours: list[Turn], peers: dict[str, list[Turn]], operations: Callable[[], float]
) -> Speed:
    """Where we change the library for matrix products, the first peer also runs with it, to show that part."""
    asides = {}
    if not track.on_gpu and onednn_is_faster():
        name, turns = next(iter(peers.items()))
        asides[f"{name}, on our products"] = [Turn(quick_products("cpu")(turn.work), turn.amount) for turn in turns]
    return track.race(job, {"ours": ours, **peers, **asides}, operations, asides)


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
