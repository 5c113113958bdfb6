"""Whole commands against the time that their models take, past imports and the reading of weights."""

import io
import json
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import wraps
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer, PreTrainedModel

from trl_coverage import PrecisionRecallCallback, RewardDriftCallback
from trl_coverage.cli.main import main
from trl_coverage.compat.swapping import swapped
from trl_coverage.sampling.saved_model import SavedModel

from .bench import MODEL

HEADER = ["Command", "Seconds", "Loading", "Model time", "On top"]
LORA = "--use_peft --lora_target_modules all-linear --learning_rate 5e-4 --report_to none"


class Clock:
    """Seconds by kind of call. A call within another counts for the outer one."""

    def __init__(self):
        self.seconds, self.is_running = Counter(), False

    def timing(self, kind, function):
        @wraps(function)
        def timed(*args, **kwargs):
            if self.is_running:
                return function(*args, **kwargs)
            self.is_running, start = True, time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                self.is_running = False
                self.seconds[kind] += time.perf_counter() - start

        return timed

    @contextmanager
    def watching_models(self):
        """Counts forward passes and loading."""
        loaders = [(PreTrainedModel, "from_pretrained"), (AutoTokenizer, "from_pretrained")]
        with ExitStack() as stack:
            for kind, name in loaders:
                own = vars(kind)[name]
                stack.callback(setattr, kind, name, own)
                setattr(kind, name, classmethod(self.timing("loading", own.__func__)))
            for kind, name in [(SentenceTransformer, "__init__"), (SavedModel, "load_unmerged")]:
                stack.enter_context(swapped(kind, **{name: self.timing("loading", getattr(kind, name))}))
            forward = self.timing("model", PreTrainedModel._call_impl)
            stack.enter_context(swapped(PreTrainedModel, _call_impl=forward))
            stack.enter_context(swapped(SentenceTransformer, forward=self.timing("model", SentenceTransformer.forward)))
            yield

    def watched(self, function):
        @wraps(function)
        def whole(*args, **kwargs):
            start = time.perf_counter()
            with self.watching_models():
                result = function(*args, **kwargs)
            self.seconds["whole"] += time.perf_counter() - start
            return result

        return whole

    def cells(self, title):
        whole, loading, model = (self.seconds[kind] for kind in ("whole", "loading", "model"))
        on_top = f"{(whole - loading) / model - 1:.0%}" if model > whole / 10 else "next to no model time"
        return [title, f"{whole:.1f}", f"{loading:.1f}", f"{model:.1f}", on_top]


def timings(bench):
    for name in ("sft", "dpo", "sweep", "calibrate", "report"):
        import_module(f"trl_coverage.cli.{name}")
    files = _files(bench)
    few = "--num_samples 2 --max_new_tokens 2" * bench.smallest
    sweep = "sweep --model_name_or_path @run --eval_file @held_out.jsonl --stop \\n --num_blocks 0"
    sft = f"sft --model_name_or_path {MODEL} --train_file @rows.jsonl --eval_file @held_out.jsonl {LORA}"
    dpo = f"dpo --model_name_or_path {MODEL} --train_file @pairs.jsonl {LORA}"
    commands = {
        "`PrecisionRecallCallback`": f"{sft} --output_dir @run --max_steps 8 --save_steps 4 --save_strategy steps "
        "--eval_strategy steps --eval_steps 8 --coverage_eval --coverage_stop \\n --coverage_num_samples 4",
        "`RewardDriftCallback`": f"{dpo} --output_dir @dpo --max_steps 2 --drift_steps 1",
        "`sweep`, 10 prompts x 4 samples": f"{sweep} --num_prompts 10 --num_samples 4 --temperatures 1 "
        "--output_dir @small",
        "`sweep`, 24 prompts x 24 samples": f"{sweep} --num_samples 8 --temperatures 0.7 1 1.3 --output_dir @sweep",
        "`sweep --search`, from 24 prompts x 12 samples, without variety": f"{sweep} --num_samples 4 "
        "--temperatures 0.7 1 1.3 --variety false --search true --output_dir @search",
        "`calibrate`, 60 questions": f"calibrate --model_name_or_path {MODEL} --eval_file @questions.jsonl "
        "--num_shots 4 --max_new_tokens 8 --num_samples 5 --nli_model cross-encoder/nli-deberta-v3-xsmall "
        "--output_dir @calibration",
        "`report` of a sweep and a calibration": "report @sweep @calibration --output_dir @report",
        "`export` of an adapter": "export @run --output_dir @exported",
    }
    callbacks = {f"`{kind.__name__}`": kind for kind in (PrecisionRecallCallback, RewardDriftCallback)}
    with TemporaryDirectory() as folder:
        for name, rows in files.items():
            Path(folder, f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        for title, line in commands.items():
            clock = Clock()
            if kind := callbacks.get(title):
                events = {name: clock.watched(each) for name, each in vars(kind).items() if name.startswith("on_")}
                with swapped(kind, **events):
                    _run(line, folder)
            else:
                clock.watched(_run)(f"{line} {few}" if "--num_samples" in line else line, folder)
            yield clock.cells(title)


def _files(bench):
    held_out = bench.rows("comve_test")
    asked = [*dict.fromkeys(row["prompt"] for row in held_out)][:24]
    return {
        "rows": bench.rows("comve_train", 64),
        "pairs": bench.rows("comve_pairs_train", 200),
        "held_out": [row for row in held_out if row["prompt"] in asked],
        "questions": bench.rows("nq_open", 60),
    }


def _run(line, folder):
    """A word after @ is a path in `folder`."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as complaints:
        status = main([word.replace("@", f"{folder}/") for word in line.split()])
    if status:
        raise SystemExit(f"{line}\n{complaints.getvalue()}")
