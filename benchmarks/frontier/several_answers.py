"""`branch_gem` against NLL, where a prompt has several references. Neither is tuned here."""

from .runs import compare_all
from .size import sized


def study(jobs, _):
    return {"compared": compare_all(jobs, "e2e_several", *sized(["comve_several"], []))}
