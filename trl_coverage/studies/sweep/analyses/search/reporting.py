"""Which settings the test split sees once the choice is made: the most telling first, while the cells last."""

from dataclasses import dataclass
from functools import cached_property

from trl_coverage.core.intervals import Estimate
from trl_coverage.studies.sweep.analyses.frontier.result import BY_VARIETY
from trl_coverage.studies.sweep.config import SweepConfig

from .choosing import Choice
from .evidence import FLOORED, PRECISION, RECALL, Evidence
from .finals import Finals
from .result import KeptGain, Lever, Search, Trial
from .space import LEVERS


@dataclass
class Reporter:
    config: SweepConfig
    choice: Choice
    evidence: Evidence
    finals: Finals

    def report(self, recommended_temperature: int | None, kept: KeptGain | None) -> Search:
        choice, evidence, finals, space = self.choice, self.evidence, self.finals, self.evidence.space
        winner, temperatures = choice.winner, len(space.plain)
        finals.add(choice.alone.values())
        stratified = self._stratified(recommended_temperature if winner is None else winner)
        matched = None if winner is None else self._matched(winner)
        is_new = choice.highest not in (winner, *choice.alone.values(), *space.plain)
        barred, unproven = (self._if_affordable(each) for each in (choice.barred, choice.highest if is_new else None))

        pulled = dict(zip(LEVERS, space.levers[winner or 0].tolist(), strict=True))
        grid = range(0 if self.config.search else len(space.settings))
        recall = evidence.values[:, :, RECALL].mean(axis=1)
        return Search(
            by_variety=finals.axes == BY_VARIETY,
            min_precision=self.config.min_precision,
            temperatures=[*space.temperatures],
            num_settings=len(space.settings),
            cost=1 + (evidence.spent + finals.spent) / temperatures / (evidence.units + finals.units),
            best_temperature=self._trial(self.reference),
            meets_floor=choice.reference is not None,
            winner=None if winner is None else self._trial(winner),
            matched=matched,
            units=None if winner is None else finals.compared(winner, self.reference),
            levers=[
                Lever(name=name, alone=self._trial(at), recommended=pulled[name]) for name, at in choice.alone.items()
            ],
            stratified=stratified,
            not_recommended=barred,
            within_noise=unproven,
            kept_gain=kept,
            grid=[*map(self._trial, grid)],
            best_of_grid=[first + int(recall[first : first + temperatures].argmax()) for first in grid[::temperatures]],
        )

    @cached_property
    def reference(self) -> int:
        """Where no temperature meets the floor, the one that comes nearest."""
        nearest = int(self.evidence.values[self.evidence.space.plain, :, FLOORED].mean(axis=1).argmax())
        return nearest if self.choice.reference is None else self.choice.reference

    def _trial(self, setting: int) -> Trial:
        return self.finals.trial(setting, self.reference)

    def _affords(self, setting: int) -> bool:
        return setting in self.finals.scores or self.evidence.cells_left >= self.finals.spent + self.finals.units

    def _if_affordable(self, setting: int | None) -> Trial | None:
        if setting is None or not self._affords(setting):
            return None
        self.finals.add([setting])
        return self._trial(setting)

    def _matched(self, winner: int) -> Estimate | None:
        """The winner is cooled, from the warmest temperature that is believed to be as precise as the reference."""
        believed, cooler = self.evidence.belief().mean[:, PRECISION], self.evidence.space.cooler_than(winner)
        self.finals.add(cooler if self.config.whole_frontier else ())
        if self.choice.reference is None:
            return None
        reaching = (each for each in cooler if believed[each] >= believed[self.reference] or each == cooler[-1])
        for setting in filter(self._affords, reaching):
            self.finals.add([setting])
            if matched := self.finals.matched(winner, self.reference):
                return matched
        return self.finals.matched(winner, self.reference)

    def _stratified(self, setting: int | None) -> Trial | None:
        config, finals = self.config, self.finals
        is_wanted = (config.search or config.stratified) and not config.server_url and finals.design.budget > 1
        if setting is None or not (is_wanted and finals.space.settings[setting].temperature):
            return None
        return finals.trial(setting, setting, stratified=finals.measure([setting], stratified=True)[0])
