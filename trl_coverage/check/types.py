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
    """Rates of work as multiples of stock's, from one run."""

    job: str
    ours: float
    slowest_step: float
    fastest_step: float
    remedies: dict[str, float]  # what a careful user can do without us
    memory: float  # our peak over stock's
    share_of_peak: float  # of the rate of a large matrix product
    asides: dict[str, float]

    def cells(self) -> list[str]:
        return [
            self.job,
            f"{self.ours / max([1, *self.remedies.values()]):.2f}",
            f"{self.ours:.2f} ({self.slowest_step:.2f} to {self.fastest_step:.2f})",
            f"{self.memory:.2f}",
            f"{self.share_of_peak:.0%}",
            "; ".join(f"{name} {rate:.2f}" for name, rate in (self.remedies | self.asides).items()),
        ]


FINDING_HEADER = ["Check", "Error", "Allowed", "Result"]
SPEED_HEADER = [
    "Job",
    "Speed / best stock",
    "Speed / stock (range)",
    "Memory / stock",
    "Share of peak",
    "Others / stock",
]


def table_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table_head(header: list[str]) -> str:
    return f"{table_row(header)}\n{'|---' * len(header)}|"
