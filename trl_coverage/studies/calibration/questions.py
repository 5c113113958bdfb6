"""The user's rows as questions, in three splits."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from trl_coverage.data.names import find_column
from trl_coverage.data.prompts import Prompt, at_most, fingerprint, has_conversations
from trl_coverage.errors import SetupError
from trl_coverage.sampling.length import reference_texts, will_reason
from trl_coverage.sampling.saved_model import SavedModel
from trl_coverage.studies.defaults import drawn_before, with_format, with_length
from trl_coverage.studies.setup import read_prompts

from .config import CalibrationConfig
from .prompting import LONGEST_QUESTION, PLACEHOLDER, Prompting, as_text, bare_question


@dataclass(frozen=True)
class Question:
    source: Prompt
    prompt: Prompt  # as the model sees it
    text: str  # as the NLI model and the grader see it
    aliases: list[str]
    completion: str  # the gold answer, as it follows the prompt
    group: str


@dataclass(frozen=True)
class Splits:
    prompting: Prompting
    fit: list[Question]
    validation: list[Question]
    test: list[Question]

    def __iter__(self) -> Iterator[Question]:
        return chain(self.fit, self.validation, self.test)


def read_questions(config: CalibrationConfig, model: SavedModel) -> tuple[CalibrationConfig, Splits]:
    """The questions, and the config with the defaults filled in that follow them and the model."""
    prompts = read_prompts(config)
    if config.as_chat is not None:
        config = replace(config, prompt_format="chat" if config.as_chat else "text")
    config = with_format(config, prompts, model)
    splits = split_questions(prompts, config)
    asked = [replace(q.prompt, rows=q.source.rows) for q in splits]
    if config.stop is None and (drawn := drawn_before(config)):
        config = replace(config, stop=[*drawn.provenance.params.stop])
    elif config.stop is None and (will_reason(asked[0], model.tokenizer) or any(map(_spans_lines, asked))):
        config = replace(config, stop=[])
    return with_length(replace(config, prompt_format=None), asked, model), splits  # the questions are in format now


def _spans_lines(prompt: Prompt) -> bool:
    return all("\n" in text.strip() for text in reference_texts(prompt))


def split_questions(prompts: list[Prompt], config: CalibrationConfig) -> Splits:
    if bare := next((prompt for prompt in prompts if not prompt.aliases()), None):
        raise SetupError(f"{bare.where}: there is no right answer. Give it in a column `answers`, or `answers_column`.")
    groups = defaultdict(list)
    for prompt in at_most(prompts, config.num_prompts):
        groups[_group(prompt, config.group_column) if config.group_column else prompt.id].append(prompt)
    total, placed = sum(map(len, groups.values())), 0
    parts: list[list[tuple[Prompt, str]]] = [[], [], []]
    for group in sorted(groups, key=fingerprint):  # whatever the order of the file
        middle = (placed + len(groups[group]) / 2) / total
        part = (middle >= config.fit_fraction) + (middle >= config.fit_fraction + config.validation_fraction)
        parts[part] += [(prompt, group) for prompt in groups[group]]
        placed += len(groups[group])
    fit, validation, test = parts
    if len(fit) <= config.num_shots or not validation or len({group for _, group in test}) < 2:
        raise SetupError(
            f"{total} questions in {len(groups)} groups give {len(fit)} to fit, {len(validation)} to validate and "
            f"{len(test)} to test. It takes more than `num_shots` to fit, one to validate and two groups to test."
        )

    as_chat = config.prompt_format == "chat" if config.prompt_format else has_conversations(prompts)
    plain = Prompting(config.prompt_template, as_chat)
    shots = _examples(fit, config.num_shots)
    prompting = replace(plain, examples=[(each.content, _completion(each, plain)) for each in shots])

    def question(prompt: Prompt, group: str) -> Question:
        column = config.question_column
        text = _cell(prompt, column)[-LONGEST_QUESTION:] if column else bare_question(prompt.content)
        seen = Prompt(prompting(prompt.content), prompt.template_kwargs, prompt.where)
        return Question(prompt, seen, text, prompt.aliases(), _completion(prompt, plain), group)

    shown = {each.id for each in shots}
    return Splits(prompting, *([question(*each) for each in part if each[0].id not in shown] for part in parts))


def _examples(candidates: list[tuple[Prompt, str]], count: int) -> list[Prompt]:
    """The shortest prompts, which cost least; one of each group before a second of any."""
    taken: defaultdict[str, int] = defaultdict(int)
    ranked = []
    for prompt, group in sorted(candidates, key=lambda each: (len(str(each[0])), each[0].id)):
        taken[group] += 1
        ranked.append((taken[group], prompt))
    return [prompt for _, prompt in sorted(ranked, key=lambda each: each[0])[:count]]


def _completion(prompt: Prompt, prompting: Prompting) -> str:
    """A `completion` that follows its own prompt stays as typed, as in training. Otherwise a space sets it off."""
    typed = prompt.references()
    answer = (typed or prompt.aliases())[0]
    if prompting.as_chat:
        return answer.strip()
    if typed and isinstance(prompt.content, str) and prompting.template.endswith(PLACEHOLDER):
        return answer.rstrip()
    return " " * (not prompting.fill(as_text(prompt.content))[-1].isspace()) + answer.strip()


def _group(prompt: Prompt, column: str) -> str:
    """A stray kind of space or accent must not put one passage into two splits."""
    return " ".join(unicodedata.normalize("NFKC", _cell(prompt, column)).split())


def _cell(prompt: Prompt, name: str) -> str:
    row = {"prompt": str(prompt)} | prompt.rows[0]
    value = row.get(find_column(name, row) or name)
    if value is None or not str(value).strip():
        raise SetupError(f"{prompt.where}: there is no value for `{name}` among {list(row)}.")
    return str(value).strip()
