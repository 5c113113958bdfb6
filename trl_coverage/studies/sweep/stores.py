"""Where in a sweep's folder the samples of each model and decoder lie."""

from dataclasses import replace
from pathlib import Path

from trl_coverage.data.prompts import fingerprint
from trl_coverage.sampling.store import Provenance, clear_store, stored_in

from .config import SweepConfig
from .search_keys import Cuts

OTHERS = "settings"


def store_folder(config: SweepConfig, provenance: Provenance) -> Path:
    """The top of the folder holds whichever came first."""
    top = stored_in(config.folder)
    if top and top.provenance == provenance:
        return config.folder
    return config.folder / OTHERS / fingerprint(provenance.header())[:12]


def plain_store_folder(config: SweepConfig, provenance: Provenance) -> Path:
    """That of the temperatures alone. It moves aside for samples that a search could use, or another size of set."""
    top = None if config.overwrite_output_dir else stored_in(config.folder)
    if top is None:
        return config.folder
    free = ["stratified", *(Cuts._fields if config.explores else ())]
    params = replace(provenance.params, **{name: getattr(top.provenance.params, name) for name in free})
    return store_folder(config, provenance) if replace(provenance, params=params) == top.provenance else config.folder


def clear_other_stores(config: SweepConfig) -> None:
    for folder in config.folder.glob(f"{OTHERS}/*/"):
        clear_store(folder)
