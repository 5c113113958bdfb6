"""What a check finds."""

from typing import NamedTuple


class Finding(NamedTuple):
    what: str
    error: float
    allowed: float

    @property
    def passed(self) -> bool:
        return self.error <= self.allowed  # and so not NaN

    def cells(self) -> list[str]:
        return [self.what, f"{self.error:.2g}", f"{self.allowed:.2g}", "ok" if self.passed else "FAILED"]


class Speed(NamedTuple):
    """Rates of work as multiples of the best peer's, from one run."""

    job: str
    peer: str  # the best that a careful user can do without us
    ours: float
    memory: float  # our peak over the peer's
    share_of_peak: float  # of the rate of a large matrix product
    others: dict[str, float]

    def cells(self) -> list[str]:
        others = "; ".join(f"{name} {rate:.2f}" for name, rate in self.others.items())
        return [self.job, self.peer, f"{self.ours:.2f}", f"{self.memory:.2f}", f"{self.share_of_peak:.0%}", others]


FINDING_HEADER = ["Check", "Error", "Allowed", "Result"]
SPEED_HEADER = ["Job", "Best peer", "Speed / peer", "Memory / peer", "Share of peak", "Others / peer"]


def table_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table_head(header: list[str]) -> str:
    return f"{table_row(header)}\n{'|---' * len(header)}|"
