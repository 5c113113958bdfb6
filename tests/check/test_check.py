"""`trl-coverage check` runs, and can fail."""

from pathlib import Path

import numpy as np
import pytest
import torch

from trl_coverage.check import gradients, run, samples
from trl_coverage.cli.main import main
from trl_coverage.objectives.preference import MARGIN_LOSSES
from trl_coverage.objectives.sft import OBJECTIVES
from trl_coverage.sampling.local.lanes import Lanes


def test_the_cpu_mode_checks_every_loss_and_writes_one_file():
    assert main(["check", "--device", "cpu", "--output_dir", "out"]) == 0
    (written,) = Path("out").iterdir()
    text = written.read_text()
    assert written.name == "cpu.md" and "No checks failed" in text and text.count("| Sampling, ") == 2
    assert all(
        f"Gradient of {loss}, bfloat16, shared" in text for loss in [*OBJECTIVES, *MARGIN_LOSSES, gradients.FOUR_BITS]
    )


def test_no_loss_could_pass_for_nll():
    plain = gradients.gradient("nll", gradients.Mode("cpu"))
    for loss in OBJECTIVES.keys() - {"nll"}:
        other = gradients.gradient(loss, gradients.Mode("cpu"))
        assert ((other - plain) ** 2).sum() ** 0.5 > gradients.ALLOWED["bfloat16"] * (other**2).sum() ** 0.5, loss


def test_a_gradient_that_fell_back_to_padding_does_not_pass_as_shared(monkeypatch):
    monkeypatch.setattr("trl_coverage.prefixes.sharing.obstacle_to_sharing", lambda _: "it is so")
    assert np.isnan(gradients.gradient("nll", gradients.Mode("cpu", shared=True))).all()


def test_a_wrong_sampler_fails_the_command(monkeypatch, capsys):
    step = Lanes.step
    monkeypatch.setattr(Lanes, "step", lambda *arguments: 0.8 * step(*arguments))
    for part in ("check_gradients", "_races"):
        monkeypatch.setattr(run, part, lambda _: ())
    assert main(["check", "--device", "cpu", "--output_dir", "out"]) == 1
    assert Path("out/cpu.md").read_text().count("FAILED") == len(samples.ALLOWED)
    assert "3 checks failed" in capsys.readouterr().err


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_it_says_so(capsys):
    assert main(["check"]) == 2 and "`--device cpu`" in capsys.readouterr().err
