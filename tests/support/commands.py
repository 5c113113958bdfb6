"""Running `trl-coverage`, in this process or in others."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import yaml

from benchmarks.speed.serving import free_port
from trl_coverage.cli.main import main

from .data import ROOT

TWO_RANKS = ["torch.distributed.run", "--standalone", "--local_addr", "127.0.0.1", "--nproc_per_node", 2]


def write_recipe(path, **keys):
    Path(path).write_text(yaml.safe_dump(keys))
    return str(path)


def run(command, *flags, **keys):
    """Run a recipe with these keys to its end."""
    assert main([command, "--config", write_recipe("recipe.yaml", **keys), *flags]) == 0


def refusal(capsys, command, *flags, **keys):
    """What a recipe with these keys is refused with."""
    capsys.readouterr()
    assert main([command, "--config", write_recipe("recipe.yaml", **keys), *flags]) == 2
    return capsys.readouterr().err.rpartition("error:")[2]


def history(folder, key):
    state = json.loads(Path(folder, "trainer_state.json").read_text())
    return {entry["step"]: entry[key] for entry in state["log_history"] if key in entry}


def python(*arguments, cwd=None, timeout=300, **environment):
    """Run Python with the checkout importable, and return what it printed. A hang ends all its ranks."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PATH": path} | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        output, _ = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGTERM)
        output, _ = process.communicate()
    assert process.returncode == 0, output[-6000:]
    return output


def on_two_ranks(backend, commands, folder):
    """Run the command lines on two CPU ranks: DDP and ZeRO-2 through torchrun, the rest through `accelerate launch`."""
    plan = Path(folder, "plan.json")
    worker = ["-m", "tests.support.rank_worker", plan]
    if backend in ("ddp", "zero2"):
        launcher = TWO_RANKS
        flags = ["--deepspeed", str(ROOT / "accelerate_configs/deepspeed/zero2.json")] if backend == "zero2" else []
    else:
        launcher = ["accelerate.commands.launch", "--config_file", ROOT / f"accelerate_configs/{backend}.yaml"]
        launcher += ["--num_processes", 2, "--mixed_precision", "no", "--main_process_port", free_port()]
        flags = []
    plan.write_text(json.dumps({"backend": backend, "commands": [[*command, *flags] for command in commands]}))
    return python("-m", *launcher, *worker, cwd=folder, DS_ACCELERATOR="cpu", WANDB_DIR=str(folder))
