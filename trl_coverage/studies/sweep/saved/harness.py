"""Samples as lm-evaluation-harness saves them with `--log_samples`."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from trl_coverage.data.prompts import ANSWER_COLUMNS, fingerprint
from trl_coverage.data.types import Row
from trl_coverage.errors import SetupError

_VERDICTS = ("exact_match", "em", "acc", "math_verify", "pass@1", "pass_at_1")
_OF_AN_ANSWER = re.compile("exact_match|em$|acc$|f1|math_verify|bypass")
_OF_A_REFERENCE = re.compile("bleu|rouge|chrf|ter$")
_MATHS = re.compile(r"####|\\boxed|\A[\s$-]*\d[\d,.]*\s*\Z")
_OUR_COLUMNS = {"text", "correct", "temperature", "messages", "completion", "references", *ANSWER_COLUMNS}


def is_logged(row: Row) -> bool:
    return "resps" in row and "arguments" in row


class HarnessLog:
    """The log repeats a document's responses for each filter, each time with that filter's verdict."""

    def __init__(self) -> None:
        self._seen: dict[str, Counter[str]] = {}
        self._verdicts: dict[str, bool | None] = {}
        self.is_graded = True  # each sample has a verdict, on which the filters agree

    def samples_in(self, row: Row, where: str) -> Iterator[Row]:
        prompt, settings, texts = _generation(row, where)
        key = fingerprint([row.get("doc_id"), prompt, settings, texts])
        verdict = _verdict(row) if len(texts) == 1 else None
        self.is_graded &= verdict is not None and self._verdicts.setdefault(key, verdict) == verdict
        filters = self._seen.setdefault(key, Counter())
        copies, name = max(filters.values(), default=0), str(row.get("filter"))
        filters[name] += 1
        if filters[name] > copies:  # another run may have given the same responses
            doc = row["doc"] if isinstance(row.get("doc"), Mapping) else {}
            columns = {name: value for name, value in doc.items() if name.lower() not in _OUR_COLUMNS}
            columns |= {"prompt": prompt, "doc": doc, "target": row.get("target"), "correct": verdict}
            columns |= _reference(row) | {"temperature": _temperature(settings)}
            yield from (columns | {"text": text} for text in texts)


def _generation(row: Row, where: str) -> tuple[object, Row, list[object]]:
    arguments = row["arguments"]
    try:
        if isinstance(arguments, Mapping):
            arguments = [[each["arg_0"], each["arg_1"]] for each in arguments.values()]
        ((prompt, settings, *_),), (texts,) = arguments, row["resps"]
        if isinstance(prompt, list) and isinstance(prompt[0], str):  # the messages for a chat API
            prompt = json.loads(prompt[0])
        if isinstance(settings, dict):
            return prompt, settings, texts if isinstance(texts, list) else [texts]
    except (LookupError, TypeError, ValueError):
        pass
    raise SetupError(f"{where}: only a `generate_until` task logs samples. This row holds likelihoods, or is damaged.")


def _temperature(settings: Row) -> object:
    """Backends differ on a temperature without `do_sample`."""
    if settings.get("do_sample") is False:
        return None if settings.get("temperature") else 0
    return settings.get("temperature")


def _verdict(row: Row) -> bool | None:
    value = next((row[name] for name in _VERDICTS if name in row), None)
    return bool(value) if value in (0, 1) else None


def _reference(row: Row) -> Row:
    """The metrics tell what the target is. For code it is a test, which no built-in verifier reads."""
    target, metrics = row.get("target"), row.get("metrics") or list(row)
    if any(map(_OF_AN_ANSWER.match, metrics)):
        return {"solution" if _MATHS.search(str(target)) else "answers": target}
    return {"references": target} if any(map(_OF_A_REFERENCE.match, metrics)) else {}
