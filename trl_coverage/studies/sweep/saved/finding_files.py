"""Which files `samples_file` stands for."""

from pathlib import Path

from trl_coverage.data.sources import Source, files_in
from trl_coverage.sampling.store import store_files

# What HumanEval, a sweep, NoveltyBench and lm-evaluation-harness keep beside other files, some of which repeat it.
_IN_A_FOLDER = (
    *("*.jsonl_results.jsonl", "samples.jsonl", "samples.rank*.jsonl", "features.jsonl"),
    *("generations.jsonl", "scores.jsonl", "**/samples_*.jsonl"),
)


def files_of_samples(source: Source) -> list[Path]:
    """One rank's file of a store brings the other ranks' with it."""
    files = []
    for part in [source] if isinstance(source, str | Path) else source:
        found = (sorted(Path(part).expanduser().glob(pattern)) for pattern in _IN_A_FOLDER)
        for path in next(filter(None, found), None) or files_in(part):
            store = store_files(path.parent)
            files += store if path in store else [path]
    return list({path.resolve(): path for path in files}.values())
