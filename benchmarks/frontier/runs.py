"""Training from a recipe as the command does, and sampling from what that saved."""

import json
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
import transformers
import yaml
from peft import PeftModel

from trl_coverage import sample
from trl_coverage.cli import dpo
from trl_coverage.cli.compare_plan import JOBS
from trl_coverage.cli.main import main
from trl_coverage.cli.recipe_file import read_recipe
from trl_coverage.cli.training import keys_of, read_training_recipe, train_as
from trl_coverage.core.models import saved_adapter
from trl_coverage.core.run_files import checkpoints_in

from .candidates import Softened, as_gem
from .size import sized
from .training import device

RECIPES = Path(__file__).parent / "recipes"
TUNING_SEED = 100  # which no comparison uses
# Further variants, whose losses only this benchmark has.
NOT_SHIPPED = {
    "comve_pairs": {"spl": {"loss_type": "sigmoid", "beta": "0.2", "learning_rate": "3e-4"}},
    "comve_one": {"nll": {}, "fork_gem": {"loss_type": "gem"}},
}


def recipe_keys(name):
    return read_recipe(RECIPES / f"{name}.yaml")


def in_bfloat16(job):
    """Also the scorers' matrix products, which is several times faster on a CPU that has that type."""

    @wraps(job)
    def run(*given, **named):
        products = torch.backends.mkldnn.matmul
        before, products.fp32_precision = products.fp32_precision, "bf16"
        try:
            return job(*given, **named)
        finally:
            products.fp32_precision = before

    return run


def _keys_to_run(recipe):
    keys = recipe_keys(recipe)
    keys["variants"] = keys.get("variants", {}) | NOT_SHIPPED.get(recipe, {})
    smallest = {"max_steps": "2", "save_strategy": "steps", "save_steps": "1", "max_new_tokens": "4"}
    return keys | sized({}, smallest | ({"lora_target_modules": "all-linear"} if "use_peft" in keys else {}))


@in_bfloat16
@patch.object(dpo, "CalDPOTrainer", Softened)
def compare(_, recipe, keys):
    """Its output lies outside the job's folder, so that it resumes. `keys` only make a changed recipe run again."""
    loss = "fork_gem" if "fork_gem" in NOT_SHIPPED.get(recipe, {}) else None
    with TemporaryDirectory() as folder, as_gem(loss, lambda: load(keys["model_name_or_path"])[0]):
        Path(folder, "recipe.yaml").write_text(yaml.safe_dump(_keys_to_run(recipe), sort_keys=False))
        flags = sized([], ["--seeds", "1", "--temperatures", "1", "--num_samples", "2", "--blends", "1"])
        assert not main(["compare", "--config", f"{folder}/recipe.yaml", "--output_dir", f"compared/{recipe}", *flags])
    found = json.loads(Path("compared", recipe, "comparison.json").read_text())
    for variant in found["variants"]:
        for each in variant["seeds"]:
            place = Path("compared", recipe, f"variant={variant['name']}", f"seed-{each['seed']}")
            search = json.loads((place / "sweep/sweep.json").read_text()).get("search")
            each |= {"run": str(place / "run"), "stratified": search and search["stratified"]}
    return found


def compare_all(jobs, *recipes):
    found = jobs.run_all(
        {f"compare/{each}": (compare, {"recipe": each, "keys": recipe_keys(each)}) for each in recipes}
    )
    return dict(zip(recipes, found.values(), strict=True))


@patch.object(dpo, "CalDPOTrainer", Softened)
def train(folder, command, recipe, **changes):
    keys = {name: value for name, value in _keys_to_run(recipe).items() if name in keys_of(JOBS[command])}
    keys |= {name: value if isinstance(value, list) else str(value) for name, value in changes.items()}
    keys |= {"output_dir": str(folder / "run"), "disable_tqdm": "true"}
    del keys["coverage_eval_file"]
    return train_as(JOBS[command], read_training_recipe(JOBS[command], [], keys))


def checkpoints(folder):
    return checkpoints_in(folder / "run")


def load(path, dtype="bfloat16"):
    adapter = saved_adapter(str(path))
    base = adapter.base_model_name_or_path if adapter else path
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype)
    model = PeftModel.from_pretrained(model, path, autocast_adapter_dtype=False) if adapter else model
    return model.to(device()).eval(), transformers.AutoTokenizer.from_pretrained(path)


def draw(model, recipe, prompts, **settings):
    keys = recipe_keys(recipe)
    given = {name: int(keys[name]) for name in ("num_samples", "max_new_tokens")} | {"stop": keys["stop"]}
    return sample(*model, prompts, **given | settings, batch_size=512)
