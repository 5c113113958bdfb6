"""Keeping tokens and passwords out of what is written down: by their key, their place in a URL, value or shape."""

import os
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
_CREDENTIAL_WORDS, _SHORTEST_CREDENTIAL = {"KEY", "PASSWORD", "SECRET", "TOKEN"}, 8
# How each issuer's tokens begin, and the fewest characters that follow.
_ISSUED = {"hf_|api_org_": 30, "sk-": 20, "gh[oprsu]_": 36, "github_pat_": 22, "AIza": 35, "xox[abprs]-": 10}
_SHAPED = re.compile(
    "|".join(rf"\b(?:{start})[\w-]{{{least},}}" for start, least in _ISSUED.items())
    + r"|\bA[KS]IA[A-Z\d]{16}\b|-{5}BEGIN[ A-Z]* PRIVATE KEY-{5}.*?(?:-{5}END[ A-Z]*-{5}|\Z)",
    re.ASCII | re.DOTALL,
)


def public_url(text: str) -> str:
    """With the user, the password and the query of each URL in it left out."""
    return _QUERY.sub(r"\1", _USERINFO.sub("", text))


def public_text(text: str) -> str:
    return _ASSIGNED.sub(rf"\1{HIDDEN}", public_url(text))


def redacted(text: str) -> str:
    """Without any secret that we can know."""
    return without_tokens(public_text(text))


def without_tokens(data: T) -> T:
    """At any depth, without what is shaped like a token, or is a credential in this environment."""
    held = (value for name, value in os.environ.items() if _CREDENTIAL_WORDS & {*name.upper().split("_")})
    known = sorted((each for each in held if len(each) >= _SHORTEST_CREDENTIAL), key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, known), _SHAPED.pattern]), _SHAPED.flags)

    def hidden(value: object) -> object:
        if isinstance(value, dict):
            return {key: hidden(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [*map(hidden, value)]
        return pattern.sub(HIDDEN, value) if isinstance(value, str) else value

    return cast(T, hidden(data))


def public_words(command_line: Sequence[str]) -> list[str]:
    before = ["", *command_line]
    return [HIDDEN if _FLAG.fullmatch(before[at]) else redacted(word) for at, word in enumerate(command_line)]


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
