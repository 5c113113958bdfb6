"""No token or password reaches a file or a message."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
import yaml

from tests.support.commands import refusal, write_recipe
from tests.support.data import completions
from tests.support.runs import contents, training_keys
from tests.support.training import sft
from tests.support.wandb_file import offline_runs
from trl_coverage.cli.main import main
from trl_coverage.core.secrets import public_settings, public_words, without_tokens
from trl_coverage.report.types import Table
from trl_coverage.training.callbacks.trackers import log_media

SECRET = "made-up-secret"
LOADING = {"token": SECRET, "proxies": {"unused": f"http://me:{SECRET}@127.0.0.1:1"}}


def holding_the_secret():
    return [name for name, content in contents(".").items() if SECRET.encode() in content]


@pytest.mark.parametrize(
    ("given", "public"),
    [
        (["--hub_token", "x", "--eos_token", "</s>"], ["--hub_token", "<REDACTED>", "--eos_token", "</s>"]),
        (["--hub-token=x", "--max_new_tokens=4"], ["--hub-token=<REDACTED>", "--max_new_tokens=4"]),
        (['{"token": "x y", "revision": "a"}'], ['{"token": <REDACTED>, "revision": "a"}']),
        (["--server_url=http://me:p/a@ss@host:80/v1?code=x"], ["--server_url=http://host:80/v1"]),
        (["https://x@host", "http://host:80/a@b"], ["https://host", "http://host:80/a@b"]),
    ],
)
def test_a_command_line_keeps_all_but_its_secrets(given, public):
    assert public_words(given) == public


def test_settings_stay_usable():
    given = {"pad_token": "<pad>", "a": [{"api_key": "x", "url": "s3://me:x@bucket/b"}], "text": "See http://a/?b=c"}
    assert public_settings(given) == given | {"a": [{"api_key": None, "url": "s3://bucket/b"}]}


def test_a_command_writes_none_down(tiny, wandb_folder, monkeypatch):
    remote = f"https://{SECRET}:x-oauth-basic@127.0.0.1/repo"
    for words in (["init", "-q"], ["remote", "add", "origin", remote]):
        subprocess.run(["git", *words], check=True)
    keys = training_keys(tiny, report_to="wandb", save_strategy="epoch", model_init_kwargs=LOADING)
    argv = ["sft", "--config", write_recipe("recipe.yaml", **keys, env={"MY_KEY": SECRET}), f"--hub_token={SECRET}"]
    monkeypatch.setattr(sys, "argv", ["trl-coverage", *argv, "--x", remote])
    assert main(argv) == 0
    assert sorted(holding_the_secret()) == [".git/config", "recipe.yaml"]
    assert b"https://127.0.0.1/repo" in next(wandb_folder.rglob("*.wandb")).read_bytes()
    assert yaml.safe_load(Path("out/resolved_recipe.yaml").read_text())["model_init_kwargs"]["proxies"]


def test_a_trainer_writes_none_down_and_redacts_tables_and_the_console(tiny, wandb_folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--hub_token", SECRET])
    secrets = {"hub_token": SECRET, "model_init_kwargs": dict(LOADING)}
    trainer = sft(tiny, completions(8), report_to="wandb", save_strategy="epoch", **secrets)
    trainer.train()
    trainer.save_model()
    os.environ["MY_API_KEY"] = SECRET
    rows = [[f"The key is {SECRET}.", 1], ["Use hf_" + "a" * 34, 2]]
    log_media(trainer, lambda: {"texts": Table("", ["text", "number"], rows)})
    wandb.run._console_raw_callback("stdout", f"Printed {SECRET}\n")  # as W&B calls it for each write
    wandb.finish()
    assert holding_the_secret() == [] and trainer.args.model_init_kwargs == LOADING
    assert b"Printed <REDACTED>" in next(wandb_folder.rglob("*.wandb")).read_bytes()
    assert offline_runs(wandb_folder)[0].table("texts") == [
        {"text": "The key is <REDACTED>.", "number": 1},
        {"text": "Use <REDACTED>", "number": 2},
    ]


def test_a_refusal_repeats_none(tiny, capsys):
    message = refusal(capsys, "sft", "--seed", f'{{"token": "{SECRET}"}}', **training_keys(tiny))
    assert "`seed` must be" in message and SECRET not in message


@pytest.mark.parametrize(
    "token",
    [
        *(start + "x1" * 20 for start in ("hf_", "sk-", "sk-ant-", "ghp_", "github_pat_", "AIza", "xoxb-")),
        "AKIA" + "X1" * 8,
        "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----",
    ],
    ids=lambda each: each[:6],
)
def test_what_is_shaped_like_a_token_is_hidden_at_any_depth(token):
    assert without_tokens([{"said": f"task-list {token}, hf_hub"}, 3]) == [{"said": "task-list <REDACTED>, hf_hub"}, 3]
