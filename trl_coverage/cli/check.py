"""`trl-coverage check`."""

from pathlib import Path

from trl_coverage.errors import SetupError

from .help import parser_for


def run(argv: list[str]) -> None:
    parser = parser_for("check")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="`cpu` only shows that it runs.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/check"), help="Default: %(default)s")
    options = parser.parse_args(argv)

    import torch

    from trl_coverage.check.run import check

    if options.device == "cuda" and (cards := torch.cuda.device_count()) != 1:
        advice = (
            "Choose one with CUDA_VISIBLE_DEVICES." if cards else "To try the command without one, add `--device cpu`."
        )
        raise SetupError(f"The check needs one GPU, and torch sees {cards}. {advice}")
    print(f"Wrote {check(options.device, options.output_dir)}. To train a first model, see: trl-coverage sft --help")
