"""A short run of each SFT objective, and the same in float64."""

from . import oracle
from .data import completions
from .training import PLAIN, chunks

ROWS = completions(28)  # three steps of eight, then a short one
TRUNCATION = {"trunc_fraction": 0.4, "trunc_window": 12}
SETTINGS = {
    "nll": {},
    "truncr": TRUNCATION,
    "trunc": TRUNCATION,
    "c_div": {"c_div_alpha": 1.3, "max_token_weight": None},
    "lambda_pr": {"pr_lambda": 0.1, "pr_gamma": 0.01},
    "gem": {"gem_beta": 0.6},
    "gold": {},
    "tailr": {"tailr_gamma": 0.05},
    "dft": {},
}


def float64_run(folder, loss_type, sequences=None, **settings):
    sequences = sequences or [oracle.encode(**row) for row in ROWS]
    return oracle.train_sft(folder, chunks(sequences, 8), PLAIN["learning_rate"], loss_type, **settings)
