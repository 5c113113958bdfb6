"""On a release that we have not tested, our loss is shown to be the one trained, or the run stops."""

import shutil
import sys
from pathlib import Path

import pytest
import trl

from tests.support.commands import python, refusal
from tests.support.data import ROOT, completions, pairs, write_jsonl
from tests.support.training import dpo, sft
from trl_coverage.check.trained_loss import gradient_error
from trl_coverage.core.versions import TESTED
from trl_coverage.errors import SetupError
from trl_coverage.objectives.preference import MARGIN_LOSSES
from trl_coverage.objectives.sft import OBJECTIVES


@pytest.fixture
def release(monkeypatch):
    """Puts a changed copy of TRL first on the path, as a later release. New processes import that."""

    def install(number, file="__init__.py", old="", new=""):
        shutil.copytree(Path(trl.__file__).parent, "site/trl")
        source = Path("site/trl", file).read_text()
        assert old in source
        Path("site/trl", file).write_text(source.replace(old, new))
        Path(f"site/trl-{number}.dist-info").mkdir()
        Path(f"site/trl-{number}.dist-info/METADATA").write_text(f"Name: trl\nVersion: {number}\n")
        monkeypatch.setattr(sys, "path", [str(Path("site").resolve()), *sys.path])

    return install


@pytest.mark.parametrize("loss_type", [*OBJECTIVES, *MARGIN_LOSSES])
def test_the_trial_finds_each_loss_trained(loss_type):
    assert gradient_error(loss_type) < 1e-4


@pytest.mark.parametrize("name", TESTED)
def test_the_floor_and_the_pinned_version_count_as_tested(name):
    assert f'"{name}>={TESTED[name][0]}.' in (ROOT / "pyproject.toml").read_text()
    assert any(f"\n{name}=={each}." in (ROOT / "constraints.txt").read_text() for each in TESTED[name])


def test_a_later_release_that_works_is_checked_once_and_trains(release, tiny, capsys):
    release("7.0.0")
    for _ in range(2):
        sft(tiny, completions(4), loss_type="gem").train()
    printed = capsys.readouterr().out
    assert printed.count("not been tested with trl 7.0.0") == 1 and "the gradient is that of `gem`" in printed


def test_one_that_silently_trains_another_loss_is_refused(release, tiny, capsys):
    release("7.1.0", "trainer/sft_trainer.py", "\nclass SFTTrainer(", BYPASSING + "\nclass SFTTrainer(")
    keys = {"model_name_or_path": tiny, "train_file": write_jsonl("rows.jsonl", completions(4)), "output_dir": "out"}
    said = refusal(capsys, "sft", loss_type="c_div", **keys)
    assert "the gradient is not that of `c_div`" in said and f'pip install "trl=={TESTED["trl"][-1]}.*"' in said


# Its trainer averages the batches of a step, where it should weigh them by their tokens.
BYPASSING = """
class _BaseTrainer(_BaseTrainer):
    def _get_num_items_in_batch(self, *_):
        return None
"""


def test_one_that_no_longer_calls_our_hook_is_refused(release, tiny):
    release("7.2.0", "trainer/dpo_trainer.py", "_compute_loss(", "_loss_of_batch(")
    with pytest.raises(SetupError, match=r"trl 7\.2\.0.* does not work.*training `cal_dpo` fails"):
        dpo(tiny, pairs(4))


def test_a_name_that_has_gone_is_put_down_to_the_release(release):
    release("7.3.0", "data_utils.py", "def _tokenize(", "def _encode(")
    script = "import trl_coverage\ntry: trl_coverage.sample\nexcept ValueError as error: print(error)"
    said = python("-c", script, PYTHONPATH=f"{Path('site').resolve()}:{ROOT}")
    assert "not been tested with trl 7.3.0" in said and "_tokenize" in said
