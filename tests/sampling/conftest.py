import pytest

from trl_coverage.sampling.local import sampler


@pytest.fixture(params=["lanes", "pool", "generate"])
def each_path(request, monkeypatch):
    if request.param == "pool":
        monkeypatch.setattr(sampler, "takes_tree_masks", lambda *_: False)
    if request.param == "generate":
        monkeypatch.setattr(sampler, "has_plain_cache", lambda _: False)
    return request.param
