"""Train on the multiplication task, branch into three objectives, sweep each and compare."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import PreTrainedModel
from transformers.utils.logging import disable_progress_bar

from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.core.run_files import MODEL_FILES
from trl_coverage.core.signals import never_deferring
from trl_coverage.errors import SetupError
from trl_coverage.report.steps import Step
from trl_coverage.report.to_folder import refuse_report_clashes, write_report
from trl_coverage.report.to_terminal import print_report
from trl_coverage.studies.compare.report import build_report
from trl_coverage.studies.compare.runs import read_runs
from trl_coverage.studies.sweep.analyses import PICTURES
from trl_coverage.studies.sweep.config import SweepConfig
from trl_coverage.studies.sweep.run import run_sweep
from trl_coverage.studies.sweep.types import SWEEP_FILE
from trl_coverage.training.sft.config import CoverageSFTConfig
from trl_coverage.training.sft.trainer import CoverageSFTTrainer

from .task import END, PROMPT, TOKENS_PER_SAMPLE, Multiplication

BRANCHES: dict[str, dict[str, str | float | None]] = {
    "NLL": {"loss_type": "nll"},
    "TruncR": {"loss_type": "truncr", "trunc_fraction": 0.75, "trunc_window": 1024},
    "c-Div": {"loss_type": "c_div", "c_div_alpha": 2.0, "max_token_weight": None},
}
MIN_PRECISION = 0.95
_REFERENCES_FILE, _TUTORIAL = "references.jsonl", "recipes/tutorial/sft.yaml"


@dataclass(frozen=True)
class Size:
    rows: int = 30_000
    shared_steps: int = 900
    branch_steps: int = 300
    budget: int = 1000
    temperatures: tuple[float, ...] = (0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5)


def demonstrate(folder: Path, seed: int, size: Size) -> None:
    output = OutputFolder(folder, "demo")
    with output.locked():
        if not output.own(_REFERENCES_FILE) and output.foreign("[!.]*"):
            raise SetupError(f"{folder} is neither empty nor an earlier demo. Choose another `--output_dir`.")
        refuse_report_clashes(folder, PICTURES)
        for name in ("start", *BRANCHES):
            OutputFolder(folder / "models" / name, "training").refuse_clashes(*MODEL_FILES)
            OutputFolder(folder / "sweeps" / name, "study").refuse_clashes(SWEEP_FILE.name, "generation_config.json")
        _demonstrate(output, seed, size)


def _demonstrate(output: OutputFolder, seed: int, size: Size) -> None:
    folder = output.path
    disable_progress_bar()
    task = Multiplication()
    equations, tokenizer = task.draw(size.rows, seed), task.tokenizer()
    tokens = tokenizer([f"{PROMPT}{equation}{END}" for equation in equations])["input_ids"]
    data = Dataset.from_dict({"input_ids": tokens})
    output.write(_REFERENCES_FILE, json.dumps(task.references()) + "\n")
    print(
        f"The task: write any of {len(task.equations())} equations, such as {equations[0]} (modulo 97). "
        f"Those with a first operand above {task.common[-1]} are only {task.rare_share:.0%} of the training data."
    )

    def train(model: PreTrainedModel | str, name: str, steps: int, **settings: Any) -> str:
        print(
            f"\nModel {1 + ['start', *BRANCHES].index(name)} of {1 + len(BRANCHES)}: {name}, for {steps} steps",
            flush=True,
        )
        saved = str(folder / "models" / name)
        args = CoverageSFTConfig(
            output_dir=saved,
            max_steps=steps,
            per_device_train_batch_size=256,
            seed=seed,
            use_cpu=True,  # the model is too small for an accelerator to help
            bf16=False,
            activation_checkpointing=False,
            dataset_kwargs={"skip_prepare_dataset": True},
            save_strategy="no",
            logging_strategy="no",
            **settings,
        )
        trainer = CoverageSFTTrainer(model, args=args, train_dataset=data, processing_class=tokenizer)
        with never_deferring():  # the demo starts over, and has no use for a checkpoint
            trainer.train()
        trainer.save_model()
        return saved

    start = train(task.model(seed), "start", size.shared_steps, learning_rate=3e-3, lr_scheduler_type="constant")
    for name, objective in BRANCHES.items():
        sweep = SweepConfig(
            model_name_or_path=train(start, name, size.branch_steps, learning_rate=1e-3, **objective),
            output_dir=str(folder / "sweeps" / name),
            eval_file=str(folder / _REFERENCES_FILE),
            temperatures=list(size.temperatures),
            num_samples=size.budget,
            max_new_tokens=TOKENS_PER_SAMPLE,
            variety=False,  # its equations are no language
            min_precision=MIN_PRECISION,
            recall_ceiling=task.ceiling(equations, size.budget),
            batch_size=2000,
            seed=seed,
            overwrite_output_dir=True,
        )
        run_sweep(sweep)

    report = build_report(read_runs([folder / "sweeps" / name for name in BRANCHES]))
    report.notes.append(
        f"Recall ceiling: {sweep.recall_ceiling:.1%}, from drawing evenly among the equations seen in training."
    )
    copying = "trl-coverage recipes --copy . && " * (not Path(_TUTORIAL).is_file())
    report.next_steps = [
        Step("To start the walk-through, on a real model", f"{copying}trl-coverage sft --config {_TUTORIAL}")
    ]
    print_report(report, write_report(report, folder), "the models, their sweeps")
