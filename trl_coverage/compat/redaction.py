"""Redacting what W&B records by itself, and finding its login, through names that it does not export."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from trl_coverage.core.secrets import public_url, public_words, redacted

from .swapping import swapped


def netrc_has_key(host: str) -> bool:
    from wandb.sdk.lib.wbauth import read_netrc_auth  # not public, so its loss must cost no more than W&B

    return bool(read_netrc_auth(host=host))


@contextmanager
def starting_discreetly() -> Iterator[None]:
    """A W&B run that starts in this block records its command line, git remote and console without secrets."""
    import wandb
    from wandb.sdk.lib.gitlib import GitRepo  # not public, so its loss must cost no more than W&B

    remote_of = vars(GitRepo)["remote_url"].fget
    # W&B drops a remote's password but keeps its user, which is where GitHub takes a token.
    with (
        swapped(sys, argv=public_words(sys.argv)),
        swapped(GitRepo, remote_url=property(lambda repo: (url := remote_of(repo)) and public_url(url))),
    ):
        yield
    if (run := wandb.run) is not None and "_console_raw_callback" not in vars(run):
        record = run._console_raw_callback
        vars(run)["_console_raw_callback"] = lambda stream, text: record(stream, redacted(text))
