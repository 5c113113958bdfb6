"""Which releases of the training stack the tests have run on."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from trl_coverage.errors import SetupError

# The oldest first, and the newest last. `.ci/check-versions` installs those, and `make test` the rest.
TESTED = {
    "trl": ("1.16", "1.21"),
    "transformers": ("5.24", "5.27"),
    "accelerate": ("1.15", "1.16"),
    "torch": ("2.11", "2.13", "2.14"),
}


def untested() -> dict[str, str]:
    """The installed version of each package that is at another release."""
    installed = {name: version(name) for name in TESTED}
    return {name: each for name, each in installed.items() if ".".join(each.split(".")[:2]) not in TESTED[name]}


def in_words(versions: dict[str, str]) -> str:
    return " and ".join(f"{name} {each}" for name, each in versions.items())


def incompatible(versions: dict[str, str], cause: str) -> SetupError:
    tested = " ".join(f'"{name}=={TESTED[name][-1]}.*"' for name in versions)
    return SetupError(
        f"trl-coverage has not been tested with {in_words(versions)}, and does not work with this set: {cause}. "
        f"Upgrade trl-coverage, or run: pip install {tested}"
    )


def import_ours(module: str, package: str | None) -> ModuleType:
    """Where a name that we use has gone from a new release, the error says so."""
    try:
        return import_module(module, package)
    except (ImportError, AttributeError) as error:
        if versions := untested():
            raise incompatible(versions, str(error).rstrip(".")) from error
        raise
