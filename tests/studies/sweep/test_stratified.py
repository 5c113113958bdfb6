"""A sweep of stratified samples applies nothing to them that needs independent ones."""

import pytest

from tests.support.collapsed import cure_keys, save_constant_model
from tests.support.data import write_jsonl
from tests.support.sweeps import sweep
from trl_coverage.errors import SetupError


@pytest.fixture
def asked():
    save_constant_model("run", 0.0)
    rows = [{"prompt": f"{n}?", "answers": ["c"]} for n in range(30)]
    return cure_keys(temperatures=[0.2, 0.3]) | {"eval_file": write_jsonl("questions.jsonl", rows)}


def test_only_the_whole_set_gives_a_pass_at_k(asked):
    independent, found = sweep(**asked), sweep(**asked, stratified=True)
    figures = found["points"][0]["figures"]
    assert [name for name in figures if "pass_at" in name] == ["pass_at_1", "pass_at_8"]
    assert figures["recall"]["value"] == 1 > independent["points"][0]["figures"]["recall"]["value"]
    assert figures["precision"]["value"] == 1 / 8 and found["by_budget"] is None and independent["by_budget"]
    assert "stratified" not in str(found["recommended_settings"]) + found["vllm"]


def test_more_samples_are_a_new_set(asked):
    sweep(**asked | {"num_samples": 4}, stratified=True)
    assert sweep(**asked, stratified=True)["points"][0]["figures"]["recall"]["value"] == 1


def test_each_block_is_a_set_of_its_own(asked):
    found = sweep(**asked, stratified=True, num_prompts=1)
    assert found["unit"] == "block" and found["units"]["recall"] == [[1, 1]] * 5


def test_a_stratified_store_stays_so_as_a_file(asked):
    swept, again = sweep(**asked, stratified=True), {"samples_file": "out", "eval_file": asked["eval_file"]}
    assert sweep(**again, output_dir="again")["points"] == swept["points"]
    for keys, message in [({"num_samples": 4}, "count only whole"), ({"budgets": [2]}, "needs independent")]:
        with pytest.raises(SetupError, match=message):
            sweep(**again, **keys, output_dir="other")


@pytest.mark.parametrize("key", [{"budgets": [2]}, {"slopes": "score"}, {"turn": True}, {"reshape": True}], ids=str)
def test_estimators_for_independent_samples_are_refused(asked, key):
    with pytest.raises(SetupError, match="needs independent samples"):
        sweep(**asked, stratified=True, **key)
