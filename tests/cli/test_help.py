"""Help and the refusal of a mistyped key, which import nothing heavy."""

import shlex
from dataclasses import fields
from pathlib import Path

import pytest
import trl

from tests.support.commands import python
from trl_coverage.cli import catalogue
from trl_coverage.cli.catalogue import our_keys, stock_keys
from trl_coverage.cli.commands import COMMANDS, USUAL_STOCK_KEYS
from trl_coverage.cli.main import main


def help_of(capsys, *words):
    with pytest.raises(SystemExit, match="0"):
        main([*words])
    return capsys.readouterr().out


@pytest.mark.parametrize("command", COMMANDS)
def test_it_fits_two_screens_and_its_example_has_real_keys(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = help_of(capsys, command, "--help")
    assert len(text.splitlines()) <= 48 and max(map(len, text.splitlines())) <= 80
    if example := COMMANDS[command].example:
        shown = text.partition("example:\n")[2].split("\n\n")[0].replace("\\\n", "")
        assert shlex.split(shown) == ["trl-coverage", command, *example.split()]
    if COMMANDS[command].main_keys:
        known = our_keys(command) | stock_keys(command)
        assert set(catalogue.keys_named(example.split())) <= known.keys()


@pytest.mark.parametrize(("command", "ours"), [("sft", "--trunc_fraction"), ("dpo", "--drift_stop")])
def test_all_lists_our_keys_before_trls_and_a_word_narrows_them(capsys, command, ours):
    first, later = help_of(capsys, command, "--seed", "x", "--help", "all").split("keys of TRL and transformers:")
    assert all(f"  {each} " in first for each in ("--train_file", "--loss_type", ours))
    assert all(f"  {each} " in later and f"  {each} " not in first for each in ("--learning_rate", "--lora_r"))
    assert "Default: 42." in " ".join(later.split())
    narrowed = help_of(capsys, command, "-h", "LoRA")
    assert "--lora_r " in narrowed and "--train_file" not in narrowed


@pytest.mark.parametrize("command", ["sft", "dpo"])
def test_the_keys_read_from_trls_source_are_those_of_its_classes(command):
    every = [each for name in COMMANDS[command].stock_classes for each in fields(getattr(trl, name))]
    assert {each.name for each in every if each.init} <= stock_keys(command).keys() <= {each.name for each in every}
    assert set(USUAL_STOCK_KEYS) <= stock_keys(command).keys()


def test_where_that_source_cannot_be_followed_the_full_check_decides(monkeypatch, capsys):
    monkeypatch.setitem(COMMANDS, "sft", COMMANDS["sft"]._replace(stock_classes=("Gone",)))
    assert main(["sft", "--learning_rate", "1", "--lerning_rate", "1"]) == 2
    message = capsys.readouterr().err
    assert "`lerning_rate` is not a key" in message and "`learning_rate` is not" not in message


def test_nothing_heavy_is_imported():
    Path("typo.yaml").write_text("Lerning Rate: 1\n")
    lines = [f"{command} {flag}" for command in COMMANDS for flag in ("--help", "--ouput_dir x")]
    lines += ["sft --help all", "dpo --config typo.yaml", "compare --config=typo.yaml", "compare --vary los_type=a,b"]
    script = f"""
import sys
from trl_coverage.cli.main import main
for line in {lines}:
    try:
        status = main(line.split())
    except SystemExit as end:
        status = end.code
    assert status == (0 if "--help" in line else 2), line
print("loaded:", sorted({{"torch", "transformers", "trl", "numpy", "datasets", "matplotlib"}} & sys.modules.keys()))
"""
    assert "loaded: []" in python("-c", script)
