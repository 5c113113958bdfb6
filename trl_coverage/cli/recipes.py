"""`trl-coverage recipes`."""

import shutil
from pathlib import Path

from trl_coverage.errors import as_setup_error, refuse

from .help import parser_for

FOLDERS = ("recipes", "accelerate_configs")


def bundled_root() -> Path:
    """A wheel carries the folders inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    return package.parent if (package.parent / "pyproject.toml").is_file() else package / "bundled"


def run(argv: list[str]) -> None:
    parser = parser_for("recipes")
    parser.add_argument("--copy", metavar="DIR", type=Path, help="Copy the recipes and launch configs into DIR.")
    target, root = parser.parse_args(argv).copy, bundled_root()
    if target is None:
        for path in (path for folder in FOLDERS for path in sorted((root / folder).rglob("*.yaml"))):
            purpose = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
            print(f"{path.relative_to(root).as_posix():<44}{purpose}")
        return
    refuse(f"{target / folder} already exists." for folder in FOLDERS if (target / folder).exists())
    for folder in FOLDERS:
        with as_setup_error():
            shutil.copytree(root / folder, target / folder)
    print(f"Copied {' and '.join(FOLDERS)} to {target}")
