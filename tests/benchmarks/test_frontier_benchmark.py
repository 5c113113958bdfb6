"""The parts of the frontier studies that decide what is reported."""

import pytest
import torch

from benchmarks.frontier import tables
from benchmarks.frontier.candidates import Softened
from tests.support import oracle
from tests.support.preferences import ROWS
from tests.support.training import assert_same_steps, dpo, gradients_of


def test_soft_preference_learning_has_the_gradient_of_its_formula(tiny):
    rows, (alpha, beta), policy = ROWS[:8], (0.2, 0.1), oracle.load64(tiny)
    loss = 0
    for row in rows:
        sides = (oracle.encode(row["prompt"], row[side]) for side in ("chosen", "rejected"))
        chosen, rejected = (oracle.log_probs(policy, *each).sum() for each in sides)
        margin = chosen - rejected  # the reference's too, at the first step
        loss -= torch.nn.functional.logsigmoid(alpha * margin - beta * margin.detach()) / len(rows)
    sizes = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    trainer = dpo(tiny, rows, trainer=Softened, loss_type="sigmoid", beta=alpha, run_name="spl", max_steps=1, **sizes)
    assert_same_steps(gradients_of(trainer), [{"gradients": oracle.sgd_step(policy, loss, 0)}])


@pytest.mark.parametrize(
    ("sound", "distinct", "drift", "counts"),
    [
        (0.9, 4.5, -0.1, "0 of 0 | 0 of 1"),
        (0.9, 4.5, -0.5, "0 of 0 | 1 of 1"),
        (0.7, 6.0, -0.5, "1 of 1 | 0 of 0"),
        (0.9, 3.9, -0.1, "0 of 1 | 0 of 0"),
    ],
)
def test_an_alert_is_a_hit_only_where_generations_are_worse_than_the_starts(sound, distinct, drift, counts):
    trained = {"sound": sound, "distinct": distinct, "drift/chosen_per_token": drift}
    jobs = {"test/pairs/start": {"sound": 0.9, "distinct": 6.0}, "test/pairs/dpo-1": trained}
    assert f"| test | pairs | -0.3 | {counts} |" in [*tables.preferences({"jobs": jobs, "compared": {}})][-1]
