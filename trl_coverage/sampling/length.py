"""The default length limit, under which a model can write any of the references."""

from collections.abc import Iterator, Sequence

from transformers import PretrainedConfig, PreTrainedTokenizerBase

from trl_coverage.compat.model_internals import prompt_token_ids
from trl_coverage.core.reasoning import MARKERS, left_open
from trl_coverage.data.lists import answer_texts, as_list
from trl_coverage.data.prompts import ANSWER_COLUMNS, Prompt

SLACK, SPARE_TOKENS = 1.5, 8  # a right answer may be wordier than the longest reference
WORKING_ROOM = 512  # a maths answer follows its working, which a bare gold answer does not show
REASONING_ROOM = 4096


def default_length(
    prompts: Sequence[Prompt], least: int, tokenizer: PreTrainedTokenizerBase | None, config: PretrainedConfig | None
) -> int:
    """For prompts in the format that the model gets. Without a tokenizer, a byte counts as a token."""
    texts = list({text for prompt in prompts for text in reference_texts(prompt)}) or [""]
    if tokenizer is None or config is None:
        return max(least, max(len(text.encode()) for text in texts) + SPARE_TOKENS)
    longest = max(map(len, tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]))
    wanted = max(least, int(SLACK * longest) + SPARE_TOKENS) + REASONING_ROOM * will_reason(prompts[0], tokenizer)
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    if positions <= 0:
        return wanted
    room = positions - max(len(prompt_token_ids(tokenizer, p.content, p.template_kwargs)) for p in prompts)
    return max(min(wanted, room), longest + 1)  # where even that is too long, the prompt is refused


def will_reason(prompt: Prompt, tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether the chat template knows reasoning blocks, and has not closed one to turn reasoning off."""
    if isinstance(prompt.content, str):
        return bool(left_open(prompt.content))
    known = [closing for closing in MARKERS.values() if closing in str(tokenizer.chat_template)]
    ending = tokenizer.decode(prompt_token_ids(tokenizer, prompt.content, prompt.template_kwargs)[-16:])
    return bool(left_open(ending)) or (bool(known) and not ending.rstrip().endswith(tuple(known)))


def reference_texts(prompt: Prompt) -> Iterator[str]:
    yield from prompt.references()
    for value in (value for column in ANSWER_COLUMNS for value in prompt.values(column)):
        yield from answer_texts(value, prompt.where)
    for cluster in (each for clusters in prompt.values("clusters") for each in as_list(clusters, prompt.where)):
        yield from answer_texts(cluster.get("answers") if isinstance(cluster, dict) else None, prompt.where)
