import gc
import os
import tempfile
from pathlib import Path

_scratch = tempfile.TemporaryDirectory(prefix="trl-coverage-tests-")
# Only the embedder is found by name. So whatever a machine has cached, variety is measured where a test asks for it.
_models = Path.home() / ".cache/trl-coverage-tests"
os.environ.update(
    HF_HUB_CACHE=str(_models / "by-name"),
    WANDB_MODE="offline",
    WANDB_SILENT="true",
    WANDB_ERROR_REPORTING="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    HF_DATASETS_CACHE=f"{_scratch.name}/datasets",
    HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    USE_HUB_KERNELS="0",  # on a GPU, transformers would fetch them
    OMP_NUM_THREADS="1",
    TOKENIZERS_PARALLELISM="false",
    **{f"WANDB_{name}": _scratch.name for name in ("DIR", "DATA_DIR", "CACHE_DIR", "CONFIG_DIR")},
)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from trl_coverage.core.terminal import warn_once  # noqa: E402

from .support.commands import python  # noqa: E402
from .support.data import write_jsonl  # noqa: E402
from .support.models import save_tiny_model  # noqa: E402

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """accelerate collects garbage in every run, and would walk all the imported libraries each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a two-layer Llama with a character tokenizer."""
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


def _download(name, cache="by-path"):
    patterns = ["config*.json", "modules.json", "*token*.json", "*_config.json", "*/config.json", "model.safetensors"]
    script = f"from huggingface_hub import snapshot_download as get; print(get({name!r}, allow_patterns={patterns}))"
    return python("-c", script, HF_HUB_OFFLINE="0", HF_HUB_CACHE=str(_models / cache)).splitlines()[-1]


@pytest.fixture(scope="session")
def minilm():
    """The folder of the default embedding model. This, `nli` and `judge` are the only downloads that the tests make."""
    return _download("sentence-transformers/all-MiniLM-L6-v2", "by-name")


@pytest.fixture(scope="session")
def nli():
    """The folder of a small, real NLI model."""
    return _download("cross-encoder/nli-deberta-v3-xsmall")


@pytest.fixture(scope="session")
def judge():
    return _download("HuggingFaceTB/SmolLM2-135M")


@pytest.fixture(scope="session")
def helpers(minilm, nli, judge):
    """The keys with which variety is measured by its default models."""
    return {"embedding_model": minilm, "meaning_model": nli, "judge_model": judge}


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test runs in its own folder, and recipes' `env` blocks do not outlive it."""
    monkeypatch.chdir(tmp_path)
    warn_once.cache_clear()
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def wandb_folder(tmp_path):
    """Where this test's offline W&B runs go."""
    import wandb

    os.environ["WANDB_DIR"] = str(tmp_path)
    wandb.teardown()
    yield tmp_path / "wandb"
    wandb.teardown()


@pytest.fixture
def keys(tiny):
    """A small sweep recipe."""
    from .support.sweeps import QUESTIONS

    return {
        "model_name_or_path": tiny,
        "eval_file": write_jsonl("questions.jsonl", QUESTIONS),
        "output_dir": "out",
        "temperatures": [0.5, 1.0],
        "num_samples": 4,
        "max_new_tokens": 1,
        "batch_size": 16,
    }
