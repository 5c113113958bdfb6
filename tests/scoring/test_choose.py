"""From rows to prompts and their scorer."""

import pytest

from tests.support.scoring import scorer_for
from trl_coverage.data.prompts import held_out_prompts
from trl_coverage.errors import SetupError


def test_a_conversation_that_ends_with_the_user_is_all_prompt():
    turns = [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]
    rows = [{"messages": turns}, {"messages": turns[1:]}, {"messages": [*turns, {"role": "assistant", "content": "a"}]}]
    assert [(prompt.content, prompt.references()) for prompt in held_out_prompts(rows)] == [
        (turns, ["a"]),
        (turns[1:], []),
    ]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"prompt": "q"}, {}, "nothing to score against"),
        ({"question": "q", "answers": ["a"]}, {}, "prompt_column"),
        ({"prompt": "q"}, {"verifier": "exact_match"}, "needs the right answers"),
        ({"prompt": "q", "clusters": [{"answers": ["a"]}]}, {}, "`count` of 0 or more"),
        ({"prompt": "q", "answers": "['a' ... 'b']"}, {}, "Write it as JSON"),
        ({"prompt": "q", "answers": {"gold": "a"}}, {}, "must be text"),
        ({"prompt": "q"}, {"verifier": "gone.py:f"}, "cannot be loaded"),
        ({"prompt": "q"}, {"verifier": "exact"}, "must be exact_match or math"),
        ({"prompt": "q"}, {"verifier": "math", "kind": "texts"}, "Remove one"),
    ],
)
def test_data_that_cannot_be_scored_is_refused(row, options, message):
    with pytest.raises(SetupError, match=message):
        scorer_for([row], **options)
