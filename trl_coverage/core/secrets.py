"""Keeping tokens and passwords out of what is written down: they are known by their key, or their place in a URL."""

import re
from collections.abc import Sequence
from typing import TypeVar, cast

T = TypeVar("T")

HIDDEN = "<REDACTED>"
# `eos_token` and its like are no secrets.
_NAME = (
    r"(?:[\w-]*(?:(?:hub|hf|auth|access|api|session|refresh|security)[_-]?token|(?:api|access|account|private)[_-]?key"
    r"|secret|secret[_-]key|password|passwd|authorization|credentials?|cookie)|token|key)"
)
_KEY, _FLAG = re.compile(_NAME, re.IGNORECASE), re.compile(f"--?{_NAME}", re.IGNORECASE)
_ASSIGNED = re.compile(
    rf"""(?<![\w-])(-*{_NAME}(?:=|\\?["']\s*:\s*))(\\?"[^"]*"?|\\?'[^']*'?|[^\s,}}]+)""", re.IGNORECASE
)
_USERINFO = re.compile(r"(?<=://)(?:[^\s/@:]*:(?!\d+/)[^\s\"']*|[^\s/\"']*)@")  # a password may hold / or @
_QUERY = re.compile(r"(://[^\s?\"']*)\?[^\s\"']+")


def public_url(text: str) -> str:
    """With the user, the password and the query of each URL in it left out."""
    return _QUERY.sub(r"\1", _USERINFO.sub("", text))


def public_text(text: str) -> str:
    return _ASSIGNED.sub(rf"\1{HIDDEN}", public_url(text))


def public_words(command_line: Sequence[str]) -> list[str]:
    before = ["", *command_line]
    return [HIDDEN if _FLAG.fullmatch(before[at]) else public_text(word) for at, word in enumerate(command_line)]


def public_settings(settings: T) -> T:
    """Still usable as settings: at any depth, a secret becomes None, as if it came from the environment."""
    return cast(T, _public(settings))


def _public(value: object) -> object:
    if type(value) is dict:
        secret = [key for key, each in value.items() if isinstance(each, str) and _KEY.fullmatch(str(key))]
        return {key: _public(each) for key, each in value.items()} | dict.fromkeys(secret)
    if type(value) is list:
        return [*map(_public, value)]
    return public_url(value) if type(value) is str and re.fullmatch(r"[\w+]+://\S+", value) else value
