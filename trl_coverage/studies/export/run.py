"""An export from start to end."""

from contextlib import chdir
from dataclasses import dataclass, fields
from pathlib import Path

import torch

from trl_coverage.core.output_folder import OutputFolder
from trl_coverage.core.run_files import MODEL_FILES
from trl_coverage.core.terminal import printable
from trl_coverage.errors import SetupError
from trl_coverage.report.steps import Step, steps_in_words
from trl_coverage.report.text import figure
from trl_coverage.sampling.saved_model import LoadingKeys
from trl_coverage.studies.sweep.after_training import sweep_step
from trl_coverage.studies.sweep.analyses.frontier.analysis import FrontierAnalysis
from trl_coverage.studies.sweep.analyses.search.analysis import SearchAnalysis
from trl_coverage.studies.sweep.config import NO_BASELINE, SweepConfig
from trl_coverage.studies.sweep.run import run_sweep
from trl_coverage.studies.sweep.search_keys import Cuts, SearchKeys
from trl_coverage.studies.sweep.types import SWEEP_FILE

from .source import Source, Swept, read_source
from .writing import whole_model, write_model

MEASURED_AGAIN = "measured"
_NOT_OF_THE_EXPORT = {
    *(each.name for keys in (SearchKeys, LoadingKeys) for each in fields(keys)),
    *("budgets", "slopes", "turn", "reshape_top_k", "report_to", "run_name"),
}


@dataclass(frozen=True)
class ExportOptions:
    source: str
    output_dir: Path
    dtype: str | None = None
    overwrite_output_dir: bool = False
    trust_remote_code: bool = False


def export(options: ExportOptions) -> None:
    source, folder = read_source(options.source, options.trust_remote_code), options.output_dir
    _refuse_touching([Path(options.source), *source.folders], folder)
    output = OutputFolder(folder, "export")
    with output.locked():
        output.refuse_clashes(*MODEL_FILES)
        if output.own() and not options.overwrite_output_dir:
            raise SetupError(
                f"{folder} holds an export. Choose another `--output_dir`, or add `--overwrite_output_dir`."
            )
        model = whole_model(source)
        exact, dtype = model.dtype, getattr(torch, options.dtype) if options.dtype else model.dtype
        with output.drafting() as draft:
            write_model(source, model, dtype, draft)
            for earlier in (output, OutputFolder(folder / MEASURED_AGAIN, "study")):
                earlier.remove(*earlier.own())
        del model
    print(printable(f"Wrote {_described(source)} to {folder}, in {str(dtype).removeprefix('torch.')}."))
    if swept := source.swept:
        print(printable(f"vLLM reads only part of its generation config, so ask for:\n  {swept.result.vllm}"))
        if swept.drawn.params.stop:
            print("It has stop strings, so `generate` needs `tokenizer=`.")
    if swept and (source.model.run.keys.load_in_4bit or dtype not in (exact, torch.float32)):
        _measure_again(swept, options, dtype)
    elif not swept:
        print(steps_in_words([sweep_step(folder, {"trust_remote_code": options.trust_remote_code})]))
    if swept:
        code = f"AutoModelForCausalLM.from_pretrained({str(folder)!r})"
        print(steps_in_words([Step("To load it, with the recommended settings as the defaults of `generate`", code)]))


def _refuse_touching(sources: list[Path], folder: Path) -> None:
    for each in sources:
        if each.is_dir() and folder.resolve().is_relative_to(each.resolve()):
            raise SetupError(
                f"{folder} is, or lies in, {each}, which an export only reads. Choose another `--output_dir`."
            )


def _described(source: Source) -> str:
    settings = f" ({source.swept.record.settings.label})" if source.swept else ""
    return f"{source.model.run.name}{settings}"


def _measure_again(swept: Swept, options: ExportOptions, dtype: torch.dtype) -> None:
    """With the sweep's own prompts and scoring. Where they have gone, the export stands, and the user is told."""
    print("These weights are not exactly those that were measured, so they are measured again.", flush=True)
    record, folder = swept.record, options.output_dir.resolve()
    keys: dict = {name: value for name, value in record.keys.items() if name not in _NOT_OF_THE_EXPORT}
    keys |= {name: getattr(record.settings, name) for name in Cuts._fields}
    keys |= {
        "model_name_or_path": str(folder),
        "output_dir": str(folder / MEASURED_AGAIN),
        "overwrite_output_dir": True,
        "dtype": str(dtype).removeprefix("torch."),
        "trust_remote_code": options.trust_remote_code,
        "temperatures": [record.settings.temperature],
        "max_new_tokens": swept.drawn.params.max_new_tokens,
        "prompt_format": swept.drawn.prompt_format or keys.get("prompt_format"),
        "baseline_model": NO_BASELINE,
        "reshape": False,
        "stratified": bool(swept.drawn.params.stratified),
    }
    try:
        with chdir(record.directory):
            run_sweep(SweepConfig(**keys))
    except (SetupError, FileNotFoundError) as error:
        print(printable(f"That failed, so the sweep's figures may not hold. Sweep {folder} yourself. {error}"))
        return
    again = SWEEP_FILE.read(folder / MEASURED_AGAIN)
    before, after = (FrontierAnalysis().result_in(each) for each in (swept.result, again) if each)
    assert before and after
    search = SearchAnalysis().result_in(swept.result)
    measured = (search and search.winner) or before.recommended
    assert measured
    for name in after.axes:
        then, now = (figure(name, each.figures[name]) for each in (measured, after.points[0]))
        print(f"{name}: {then} in the sweep, {now} now")
