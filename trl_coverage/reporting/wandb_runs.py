"""Starting and ending a W&B run for a command, which must never wait for a login."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wandb.sdk.lib.wbauth import read_netrc_auth

import wandb


def lacks_login(settings: wandb.Settings) -> bool:
    """Whether `wandb.init` would ask for a key. Looks only at this machine."""
    if settings.mode in ("offline", "dryrun", "disabled"):
        return False
    return not (settings.api_key or settings.identity_token_file or read_netrc_auth(host=settings.base_url))


@contextmanager
def recording(settings: wandb.Settings, project: str, name: str, resume_id: str | None = None) -> Iterator[wandb.Run]:
    """A run that is online where there is a login, and offline otherwise."""
    no_login = lacks_login(settings)
    if no_login:
        print("No W&B login was found, so this run is recorded offline.", flush=True)
    run = wandb.init(
        project=settings.project or project,
        name=settings.run_name or name,
        mode="offline" if no_login else None,
        id=resume_id,
        resume="allow" if resume_id else None,
    )
    folder, offline, exit_code = Path(run.dir).parent, run.offline, 1
    try:  # not `with run`, which prints a traceback for any error
        yield run
        exit_code = 0
    finally:
        run.finish(exit_code)
        if offline:
            print(f"To upload the W&B run: wandb login && wandb sync {shlex.quote(str(folder))}")
