"""Starting and ending a W&B run for a command, which must never wait for a login or fail with W&B."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trl_coverage.compat.redaction import netrc_has_key, starting_discreetly
from trl_coverage.core.secrets import redacted, without_tokens
from trl_coverage.core.terminal import warn_once

from .types import Chart, Histogram, ImageFile, Media, Table
from .wandb_place import WandbPlace

if TYPE_CHECKING:
    import wandb  # slow to import, and many jobs never log to it


@contextmanager
def despite_wandb() -> Iterator[None]:
    """Whatever goes wrong in this block ends the block alone."""
    try:
        yield
    except Exception as error:
        warn_once(redacted(f"W&B failed, and the work goes on without it: {type(error).__name__}: {error}"))


def log_redacted(run: wandb.Run, media: Mapping[str, Media | int]) -> None:
    """Every table and chart of ours goes through here."""
    run.log({name: _for_wandb(each) for name, each in media.items()})


def _for_wandb(media: Media | int) -> Any:
    import wandb

    match media:
        case Table():
            return wandb.Table(columns=[*media.header], data=without_tokens([*map(list, media.rows)]))
        case Chart(table, x, y, by):
            return wandb.plot.line(_for_wandb(table), x, y, stroke=by, title=table.title)
        case Histogram(values):
            return wandb.Histogram(values, num_bins=32)
        case ImageFile(path, caption):
            return wandb.Image(str(path), caption=caption)
    return media


def lacks_login(settings: wandb.Settings) -> bool:
    """Whether `wandb.init` would ask for a key. Looks only at this machine."""
    if settings.mode in ("offline", "dryrun", "disabled"):
        return False
    return not (settings.api_key or settings.identity_token_file or netrc_has_key(settings.base_url))


@contextmanager
def recording(
    place: WandbPlace, name: str, resume_id: str | None = None, settings: wandb.Settings | None = None
) -> Iterator[wandb.Run | None]:
    """A run that is online where there is a login and a server, else offline, and None if that fails too."""
    run, exit_code = _start(place, name, resume_id, settings), 1
    try:  # not `with run`, which prints a traceback for any error
        yield run
        exit_code = 0
    finally:
        if run is not None:
            with despite_wandb():
                folder, offline = Path(run.dir).parent, run.offline
                run.finish(exit_code)
                if offline:
                    print(f"To upload the W&B run: wandb login && wandb sync {shlex.quote(str(folder))}")


def _start(place: WandbPlace, name: str, resume_id: str | None, given: wandb.Settings | None) -> wandb.Run | None:
    with despite_wandb(), starting_discreetly():
        import wandb

        settings = given or wandb.setup().settings
        start = partial(
            wandb.init,
            entity=settings.entity or place.entity,
            project=settings.project or place.project,
            group=settings.run_group or place.group,
            name=settings.run_name or name,
            id=resume_id,
            resume="allow" if resume_id else None,
        )
        if lacks_login(settings):
            print("No W&B login was found, so this run is recorded offline.", flush=True)
        else:
            try:
                return start()
            except wandb.errors.CommError as error:
                warn_once(redacted(f"W&B's server cannot be used, so this run is recorded offline: {error}"))
        return start(mode="offline")
    return None
