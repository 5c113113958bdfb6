"""Keeping tokens and passwords out of what is written down: they are known by their key, or their place in a URL."""

import re
from collections.abc import Sequence
from typing import TypeVar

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
    public: object = settings
    if type(settings) is dict:
        secret = [key for key, value in settings.items() if isinstance(value, str) and _KEY.fullmatch(str(key))]
        public = {key: public_settings(value) for key, value in settings.items()} | dict.fromkeys(secret)
    elif type(settings) is list:
        public = [public_settings(each) for each in settings]
    elif type(settings) is str and re.fullmatch(r"[\w+]+://\S+", settings):
        public = public_url(settings)
    return public  # type: ignore[return-value]
