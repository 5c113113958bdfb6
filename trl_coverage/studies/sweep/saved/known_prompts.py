"""Finding the prompt that a saved sample answers, by its text or by a name such as `task_id`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from trl_coverage.data.names import find_column
from trl_coverage.data.prompts import Prompt
from trl_coverage.data.types import Row
from trl_coverage.errors import SetupError

NAMES = ("custom_id", "task_id", "prompt_id", "question_id", "id")


def names_in(row: Row) -> Iterator[str]:
    return (str(row[key]).strip() for name in NAMES if (key := find_column(name, row)) and row[key] not in (None, ""))


class KnownPrompts:
    def __init__(self, prompts: Iterable[Prompt], source: str) -> None:
        self.source, self.by_id = source, {prompt.id: prompt for prompt in prompts}
        self._by_text: dict[str, set[str]] = defaultdict(set)
        self._by_name: dict[str, dict[str, Row]] = defaultdict(dict)
        for prompt in self.by_id.values():
            if text := _bare_text(prompt):
                self._by_text[text].add(prompt.id)
            for row in prompt.rows:
                for name in names_in(row):
                    self._by_name[name][prompt.id] = row

    def like(self, prompt: Prompt) -> Prompt | None:
        """A sweep may have put a text to its model as a message, and a harness wraps a document's text in its own."""
        if prompt.id in self.by_id:
            return self.by_id[prompt.id]
        row = prompt.rows[0]
        doc = row["doc"] if isinstance(row.get("doc"), dict) else {}
        for texts in ([_bare_text(prompt)], [value for value in doc.values() if isinstance(value, str)]):
            if len(found := {each for text in texts for each in self._by_text.get(text, ())}) == 1:
                return self.by_id[found.pop()]
        named = self.named(doc, prompt.where)
        return named and named[0]

    def named(self, row: Row, where: str) -> tuple[Prompt, Row] | None:
        """The prompt, and its row of that name."""
        name = next(names_in(row), "")
        if len(found := self._by_name.get(name, {})) > 1:
            raise SetupError(f"{where}: {name!r} names more than one prompt in {self.source}.")
        return next(((self.by_id[prompt_id], own) for prompt_id, own in found.items()), None)


def _bare_text(prompt: Prompt) -> str:
    if isinstance(prompt.content, str):
        return prompt.content
    first, *others = prompt.content
    return text if not others and isinstance(text := first.get("content"), str) else ""
