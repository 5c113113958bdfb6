"""NaN and infinity stop a run before they reach a checkpoint."""

import math
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.support.commands import write_recipe
from tests.support.safeguards import SAVING, TRAINERS, At, four_steps
from trl_coverage.cli.main import main
from trl_coverage.errors import TrainingError


@pytest.fixture
def training(tiny):
    return four_steps(tiny)


def poison_weights(model):
    model.lm_head.weight.data[0, 0] = math.nan


def poison_gradient(model):
    model.model.norm.weight.register_hook(lambda gradient: gradient * math.inf)


@pytest.mark.parametrize("kind", TRAINERS)
@pytest.mark.parametrize(
    ("event", "poison", "message"),
    [
        ("on_step_begin", poison_weights, "The loss of step 3 is not finite.*`learning_rate`"),
        ("on_step_begin", poison_gradient, "The gradient of step 3 is not finite"),
        ("on_optimizer_step", poison_weights, "update of step 3 made the weights non-finite"),
    ],
)
def test_a_non_finite_step_stops_before_it_reaches_a_checkpoint(tiny, kind, event, poison, message):
    with pytest.raises(TrainingError, match=message):
        TRAINERS[kind](tiny, callbacks=[At(event, 2, poison)], **SAVING).train()
    assert [path.name for path in Path("out").glob("checkpoint-*")] == ["checkpoint-2"]
    assert all(each.isfinite().all() for each in load_file("out/checkpoint-2/model.safetensors").values())


def test_float16_weights_are_named_as_the_cause(training, capsys):
    assert main(["sft", "--config", write_recipe("r.yaml", **training, dtype="float16", optim="adamw_torch")]) == 1
    assert "float16 overflows" in capsys.readouterr().err and not list(Path("out").rglob("*.safetensors"))
