"""Redacting what goes to W&B, and finding its login, through names that TRL and W&B do not export."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import wandb
from trl.trainer.utils import redact_secrets

from trl_coverage.core.secrets import public_text, public_url, public_words

from .swapping import swapped


def redacted(text: str) -> str:
    """Without the secrets that we know by their key, and those that TRL knows by their value or shape."""
    return redact_secrets(public_text(text))


def redacted_media(media: Mapping[str, object]) -> dict[str, object]:
    """Tables get what TRL gives its own."""
    return {
        name: wandb.Table(columns=each.columns, data=redact_secrets(each.data)) if type(each) is wandb.Table else each
        for name, each in media.items()
    }


def netrc_has_key(host: str) -> bool:
    from wandb.sdk.lib.wbauth import read_netrc_auth  # not public, so its loss must cost no more than W&B

    return bool(read_netrc_auth(host=host))


@contextmanager
def starting_discreetly() -> Iterator[None]:
    """A W&B run that starts in this block records its command line, git remote and console without secrets."""
    from wandb.sdk.lib import gitlib  # not public, so its loss must cost no more than W&B

    # W&B drops a remote's password but keeps its user, which is where GitHub takes a token.
    with (
        swapped(sys, argv=redact_secrets(public_words(sys.argv))),
        swapped(gitlib, remote_url_without_password=public_url),
    ):
        yield
    if (run := wandb.run) is not None and "_console_raw_callback" not in vars(run):
        record = run._console_raw_callback
        vars(run)["_console_raw_callback"] = lambda stream, text: record(stream, redacted(text))
