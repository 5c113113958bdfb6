"""Naming a model's weights, so that a change of them is noticed."""

import hashlib
from pathlib import Path

from transformers.utils import cached_file

from .storage import digest_of

_DECISIVE_FILES = (
    *("*.safetensors", "*model*.bin", "config.json", "adapter_config.json"),
    *("tokenizer*", "vocab*", "merges.txt", "chat_template*", "*.py"),
)


def version_of(name: str, revision: str | None, config_file: str = "config.json") -> str:
    """A Hub model's commit, or a digest of a folder's weights and tokenizer."""
    folder = Path(name)
    if not folder.is_dir():
        return f"{name}@{Path(cached_file(name, config_file, revision=revision)).parent.name}"
    digest = hashlib.sha256()
    for path in sorted({path for pattern in _DECISIVE_FILES for path in folder.glob(pattern) if path.is_file()}):
        digest.update(bytes.fromhex(digest_of(path)))
    return f"sha256:{digest.hexdigest()[:20]}"


def commit_of(version: str) -> str | None:
    """The Hub revision that `version_of` named, or None for a folder."""
    return version.rpartition("@")[2] if "@" in version else None
