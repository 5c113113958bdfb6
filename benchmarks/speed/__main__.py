"""How fast we are against tuned peers, as ratios from one run: the table of docs/explanation/speed.md.

    python -m benchmarks.speed DATA_FOLDER [--jobs dpo sft unshared sampling commands]

The model is SmolLM2-135M, in float32 on the CPU. Sampling is timed against those of `ctranslate2` and `llama-server`
that are installed. `trl-coverage check` gives the table of a GPU.
"""

import argparse
import os

JOBS = ("dpo", "sft", "unshared", "sampling", "commands")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--steps", type=int, default=3, help="timed steps of a large training job")
    parser.add_argument("--smallest", action="store_true", help="only check that the jobs run")
    options = parser.parse_args()
    os.environ["WANDB_MODE"] = "offline"

    # Not at the top, where each engine's process would import them too.
    import torch
    import transformers

    from trl_coverage.check.made_up import TINY, random_model
    from trl_coverage.check.race import Track
    from trl_coverage.check.trainers import silence
    from trl_coverage.check.types import SPEED_HEADER, table_head, table_row

    from . import commands, sampling, training
    from .bench import MODEL, Bench, keep_freed_memory

    races = {"dpo": training.dpo, "sft": training.sft, "unshared": training.unshared, "sampling": sampling.races}

    silence()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    if options.smallest:
        model = random_model(TINY._replace(vocab_size=model.config.vocab_size), torch.float32, "cpu")
    bench = Bench(Track(model, 1 if options.smallest else options.steps), options.data, options.smallest)
    print(f"{torch.get_num_threads()} threads: {bench.track.peak_rate / 1e9:.0f} GFLOP/s in a large matrix product\n")
    if "commands" in options.jobs:  # first, with the allocator as users have it
        print(table_head(commands.HEADER))
        for cells in commands.timings(bench):
            print(table_row(cells), flush=True)
    if asked := [races[name] for name in options.jobs if name in races]:
        keep_freed_memory()
        print(f"\n{table_head(SPEED_HEADER)}")
        for speed in (each for race in asked for each in race(bench)):
            print(table_row(speed.cells()), flush=True)
