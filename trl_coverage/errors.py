"""Errors that the user can fix. The command line prints them without a traceback."""

import errno
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path


class SetupError(ValueError):
    """A setting, a file or a model that cannot be used as given."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        return "\n  - ".join([f"{len(self.problems)} problems:", *self.problems])


class TrainingError(RuntimeError):
    """Training stopped because going on would give a wrong or useless model."""


class Interrupted(KeyboardInterrupt, SystemExit):
    """SIGTERM or Ctrl-C. Uncaught, it ends the program with the shell's status for that signal, and no traceback."""

    def __init__(self, number: int, checkpoint: Path | None = None, resumable: bool = True) -> None:
        super().__init__()
        self.number, self.checkpoint, self.resumable, self.code = number, checkpoint, resumable, 128 + number

    def __str__(self) -> str:
        then = "and `resume_from_checkpoint` carries on" if self.resumable else "from whose weights a new run can start"
        saved = f" The run is unfinished. It is saved in {self.checkpoint}, {then}."
        return f"Interrupted by {signal.Signals(self.number).name}.{saved if self.checkpoint else ''}"


def refuse(problems: Iterable[str]) -> None:
    """Raise one error that lists all the problems, if there are any."""
    if listed := list(problems):
        raise SetupError(*listed)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing where no name is close."""
    matches = get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean `{matches[0]}`?" if matches else ""


def missing_extra(feature: str, module: str, extra: str) -> Iterator[str]:
    if find_spec(module) is None:
        yield f'{feature} needs {module}. Run: pip install "trl-coverage[{extra}]"'


def is_disk_full(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def as_setup_error() -> Iterator[None]:
    """For steps where a library refuses a setting or a path with these errors, in words meant for the user."""
    try:
        yield
    except SetupError:
        raise
    except (ValueError, NotImplementedError, ImportError, OSError) as error:
        if is_disk_full(error):
            raise
        raise SetupError(str(error)) from error
