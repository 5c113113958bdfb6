"""SIGTERM and Ctrl-C lose no work, and are never taken for the end of a run."""

import signal
import time
from pathlib import Path

import pytest
from tqdm import tqdm

from tests.support.commands import history, python, run, write_recipe
from tests.support.data import completions, pairs, write_jsonl
from tests.support.runs import assert_same_weights, interrupt, record, signal_in_step, training_keys
from tests.support.sweeps import stored, sweep
from tests.support.training import dpo, sft
from trl_coverage.cli.main import main
from trl_coverage.core.signals import deferring_signals
from trl_coverage.errors import Interrupted

# Rank 1 alone is signalled, with its loader's worker, as by a launcher that signals a process group.
TWO_RANKS = """
import os, signal
from itertools import count
from torch.optim.optimizer import register_optimizer_step_post_hook
from tests.support.crashes import launch

steps = count(1)
os.register_at_fork(after_in_child=lambda: "RANK" in os.environ or os.setpgrp())
register_optimizer_step_post_hook(
    lambda *_: os.killpg(os.getpid(), signal.SIGTERM) if next(steps) == 2 and os.environ["RANK"] == "1" else None
)
assert launch(["sft", "--config", "two.yaml"], "out", ranks=2) in (143, -9)
"""


@pytest.mark.parametrize("more", [{}, {"enable_jit_checkpoint": True, "save_only_model": True}], ids=["plain", "jit"])
def test_sigterm_leaves_a_checkpoint_that_resumes(tiny, capsys, more):
    keys = training_keys(tiny, **more)
    interrupt("sft", **keys)
    assert "Interrupted by SIGTERM. The run is unfinished. It is saved in out/checkpoint-2" in capsys.readouterr().err
    assert not record()["finished"] and not Path("out/model.safetensors").exists()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    run("sft", **keys, resume_from_checkpoint=True)
    run("sft", **keys | {"output_dir": "whole"})
    assert_same_weights("out", "whole", atol=0)


def test_a_signal_in_an_epochs_last_step_waits_for_its_evaluation(tiny):
    keys = training_keys(tiny, eval_file=write_jsonl("held.jsonl", completions(2, seed=1)), num_train_epochs=2)
    interrupt("sft", 4, **keys)
    assert list(history("out/checkpoint-4", "eval_loss")) == [4]


def test_ctrl_c_in_python_is_still_a_keyboard_interrupt(tiny):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt) as stop, signal_in_step(1, signal.SIGINT):
        dpo(tiny, pairs(16)).train()
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert (stop.value.code, stop.value.checkpoint) == (130, Path("out/checkpoint-1"))
    assert dpo(tiny, pairs(16)).train(resume_from_checkpoint=True).global_step == 2


def test_a_programs_own_handler_is_left_to_it(tiny):
    seen = []
    before = signal.signal(signal.SIGTERM, lambda number, _: seen.append(number))
    with signal_in_step(1):
        steps = sft(tiny, completions(16)).train().global_step
    signal.signal(signal.SIGTERM, before)
    assert (steps, seen) == (2, [signal.SIGTERM])


def test_a_second_signal_ends_the_work_at_once():
    reached = []
    with pytest.raises(Interrupted), deferring_signals():
        for number in range(2):
            signal.raise_signal(signal.SIGTERM)
            reached.append(number)
            time.sleep(0.1)
    assert reached == [0]


def test_an_uncaught_interruption_gives_its_status_and_no_traceback():
    child = "from trl_coverage.errors import Interrupted; raise Interrupted(15)"
    script = f"import subprocess, sys; print(subprocess.run([sys.executable, '-c', {child!r}]).returncode)"
    assert python("-c", script) == "143\n"


def test_all_ranks_save_together_and_one_rank_goes_on(tiny):
    keys = training_keys(tiny, dataloader_num_workers=1)
    write_recipe("two.yaml", **keys | {"per_device_train_batch_size": 2})
    printed = python("-c", TWO_RANKS)
    assert "Traceback" not in printed and printed.count("It is saved in out/checkpoint-2") == 1
    run("sft", **keys, resume_from_checkpoint=True)
    run("sft", **keys | {"output_dir": "whole"})
    assert_same_weights("out", "whole")


def test_a_sweep_says_so_and_keeps_its_samples(keys, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tqdm, "update", lambda *_: signal.raise_signal(signal.SIGTERM) if stored() else None)
        assert main(["sweep", "--config", write_recipe("recipe.yaml", **keys)]) == 143
    assert "Interrupted by SIGTERM" in capsys.readouterr().err
    kept = stored()
    sweep(**keys)
    assert 0 < len(kept) < len(stored()) and all(each in stored() for each in kept)
