"""A sweep's sampling against inference engines. Each runs in a fresh process, so that its memory can be read."""

import shutil
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from trl_coverage.check.race import Result, speed_among

from . import engines
from .bench import tokenizer
from .engines import Job
from .gguf_file import write_gguf
from .timing import timed_job


def races(bench):
    words = tokenizer()
    passages = [row["prompt"] for row in bench.rows("squad", 13)]
    openings = [row["prompt"][0]["content"] for row in bench.rows("noveltybench_curated", 5)]
    sizes = [("SQuAD", passages, 2, 4, 16), ("SQuAD", passages, 12, 10, 16)]
    sizes += [("NoveltyBench", openings, 2, 4, 200), ("NoveltyBench", openings, 4, 10, 200)]
    with TemporaryDirectory() as folder:
        files = _converted(bench.track.model, words, Path(folder))
        for title, prompts, count, samples, length in [("SQuAD", passages, 1, 2, 2)] if bench.smallest else sizes:
            job = _job(words, prompts[:count], samples, length)
            warm_up = _job(words, prompts[-1:], samples, 2)  # on another prompt, which no cache could help with
            exact, narrower = _contenders(files, words, is_long=length <= 16)
            asides = narrower if count == 2 else {}
            results = {name: _result(*each, warm_up, job) for name, each in (exact | asides).items()}
            name = f"Sampling, {title}, {count} prompts x {samples * len(engines.TEMPERATURES)} x {length} tokens"
            if len(exact) > 1:
                yield speed_among(name, results, _share_of_peak(bench.track, job, results["ours"]), asides)


def _job(words, prompts, samples, length):
    ids = words(prompts)["input_ids"]
    return Job(prompts, ids, [words.convert_ids_to_tokens(each) for each in ids], samples, length)


def _converted(model, words, folder):
    """The model's files for each engine that is installed."""
    model.save_pretrained(files_of_ours := folder / "ours")
    words.save_pretrained(files_of_ours)
    files = {"ours": files_of_ours}
    if find_spec("ctranslate2"):
        from ctranslate2.converters import TransformersConverter

        files["CTranslate2"] = TransformersConverter(str(files_of_ours)).convert(str(folder / "ct2"), None, "float32")
    if shutil.which("llama-server"):
        write_gguf(model, words, gguf := folder / "F32.gguf")
        files |= {"llama.cpp": gguf} | {kind: engines.quantized(gguf, kind) for kind in ("F16", "Q8_0")}
    return files


def _contenders(files, words, is_long):
    """Those in float32, and those in fewer bits. CTranslate2 has no 16-bit floats on a CPU."""
    exact = {"ours": (engines.ours, files["ours"], ["float32"])}
    narrower = {"ours in bfloat16": (engines.ours, files["ours"], ["bfloat16"])}
    if "CTranslate2" in files:
        exact["CTranslate2"] = engines.ctranslate2, files["CTranslate2"], ["float32", is_long]
        narrower["CTranslate2 in 8 bits"] = engines.ctranslate2, files["CTranslate2"], ["int8", is_long]
    if "llama.cpp" in files:
        broken = [at for at in range(len(words)) if "\ufffd" in words.decode([at])]
        exact["llama.cpp"] = engines.llama_cpp, files["llama.cpp"], ["f32", broken]
        narrower["llama.cpp in 16 bits"] = engines.llama_cpp, files["F16"], ["f16", broken]
        narrower["llama.cpp in 8 bits"] = engines.llama_cpp, files["Q8_0"], ["f16", broken]
    return exact, narrower


def _result(engine, files, settings, warm_up, job):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        tokens, seconds, peak = fresh.submit(timed_job, engine, files, settings, warm_up, job).result()
    return Result([tokens], [seconds], peak)


def _share_of_peak(track, job, result):
    """As if no two samples began alike, which at these temperatures few do for long."""
    lengths, (drawn,) = [len(each) for each in job.ids], result.amounts
    steps = drawn - len(lengths) * job.samples * len(engines.TEMPERATURES)
    attended = sum(n * (n + 1) // 2 for n in lengths) + steps * (sum(lengths) // len(lengths) + job.new_tokens // 2)
    return track.operations(sum(lengths) + steps, attended, steps, passes=1) / sum(result.seconds) / track.peak_rate
