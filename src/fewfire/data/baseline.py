"""What is usual for each sensor: on each machine, in each state, at each hour and weekday."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fewfire.data.timeline import DAY
from fewfire.io.matrices import Array

#: A day's slots that are tried, and each weekday's kind: all alike, the weekend apart, or each.
SLOTS, KINDS = (1, 24, 96, 288), ([0] * 7, [0] * 5 + [1] * 2, [*range(7)])
#: A cycle must have come round so often, and leave at most this share of other days' variance.
FEWEST_CYCLES, WORTHY = 3, 0.8
#: A category's level moves a sensor if it has so many rows, which lie so many deviations off.
FEWEST_ROWS, LEAST_EFFECT = 30, 0.5
#: From so many weeks on, seasons are taken out of a cycle. In fewer, one odd week would bend it.
SEASON_WEEKS = 8


@dataclass
class Calendar:
    n_slots: int
    #: For each day from Monday, which days it is like.
    kinds: list[int]
    #: 1 for each sensor that follows the calendar.
    follows: Array

    @property
    def size(self) -> int:
        return self.n_slots * (max(self.kinds) + 1)

    def slots(self, local: Array | None) -> Any:
        if local is None:
            return 0
        days, seconds = np.divmod(np.floor(local).astype(np.int64), DAY)
        return np.array(self.kinds)[(days + 3) % 7] * self.n_slots + seconds * self.n_slots // DAY

    def __str__(self) -> str:
        parts = ["the time of day"] * (self.n_slots > 1)
        return " and ".join(
            parts + {0: [], 1: ["the weekend"], 6: ["the weekday"]}[max(self.kinds)]
        )

    @classmethod
    def infer(cls, values: Array, groups: Array, local: Array | None, step: float) -> Self:
        """Return the calendar by which alternate days, or weeks, predict each other best."""
        best = flat = cls(1, KINDS[0], np.zeros(values.shape[1]))
        if local is None or step > 1.01 * DAY:
            return flat
        if (n_days := (np.ptp(local) + step) / DAY) < FEWEST_CYCLES:
            return flat
        has_weeks = n_days >= 7 * FEWEST_CYCLES
        halves = (local // (DAY * 7**has_weeks) % 2).astype(int)

        def errors(calendar: Calendar) -> Array:
            cells = (groups * calendar.size + calendar.slots(local)) * 2
            count = (groups.max() + 1) * calendar.size * 2
            found = (values - _medians(values, cells + halves, count)[cells + 1 - halves]) ** 2
            return np.where(np.isnan(found), plain, found)

        values = _tamed(without_seasons(values, groups, local))
        plain = (values - _by_cell(values, groups).transform("mean").to_numpy()) ** 2
        least = WORTHY * values.shape[1]
        daily = np.zeros(values.shape[1], bool)
        for kinds in KINDS[: 3 if has_weeks else 1]:
            for n_slots in SLOTS:
                tried = cls(n_slots, kinds, flat.follows)
                is_filled = 3 * tried.size * (groups.max() + 1) <= len(values)
                is_too_fine = step > 1.01 * DAY / (min(n_slots, 2) if n_slots <= 24 else n_slots)
                if tried.size == 1 or is_too_fine or not is_filled:
                    continue
                own, usual = np.nansum(errors(tried), 0), np.nansum(plain, 0)
                shares = np.minimum((own + 1e-9) / (usual + 1e-9), WORTHY)
                daily |= (shares < WORTHY) & (not max(kinds))
                # Hours must matter on all days, for any period nearly divides a week.
                shares = np.where(daily | (n_slots == 1), shares, WORTHY)
                if shares.sum() < least - 0.01:
                    best, least = cls(n_slots, kinds, (shares < WORTHY) * 1.0), shares.sum()
        return best


@dataclass
class Baseline:
    """In scaled units. After the machines that it knows comes one that stands for any other."""

    calendar: Calendar
    machines: list[Any]
    #: Machines × slots × sensors, and machines × sensors.
    centres: Array
    spreads: Array

    @classmethod
    def fit(
        cls,
        calendar: Calendar,
        machines: list[Any],
        values: Array,
        groups: Array,
        local: Array | None,
    ) -> Self:
        steady = without_seasons(values, groups, local) if calendar.size > 1 else values
        slots = calendar.slots(local) + np.zeros_like(groups)
        parts = [_usual(calendar, values, steady, slots, *it) for it in _machines(groups, machines)]
        (own, own_spreads), (pooled, spreads) = parts[0], parts[-1]
        pooled, spreads = np.nan_to_num(pooled), np.nan_to_num(spreads, nan=1)
        # A sensor that never moved on one machine is judged by how it moves on all.
        own_spreads = np.where(own_spreads > 0, own_spreads, spreads)
        centres = np.concatenate([np.where(np.isnan(own), pooled, own), pooled])
        spreads = np.concatenate([own_spreads, spreads])
        return cls(calendar, machines, centres.astype("f"), np.where(spreads > 0, spreads, 1e-3))

    def places(self, names: list[Any]) -> Array:
        known = {name: place for place, name in enumerate(self.machines)}
        return np.array([known.get(name, len(known)) for name in names])


def without_seasons(values: Array, groups: Array, local: Array | None) -> Array:
    """Return the values less the line through each machine's weekly means, where those matter."""
    if local is None or np.ptp(local) < SEASON_WEEKS * 7 * DAY:
        return values
    result, weeks = values.copy(), (local - local.min()) / (7 * DAY)
    for own in _by_cell(weeks, groups).indices.values():
        cells = _by_cell(tame := _tamed(values[own]), weeks[own].astype(int))
        counts, variances = cells.count(), _by_cell(tame, own * 0).var().iloc[0]
        # A part of a week has the mean of its part of the cycle.
        for sensor, means in cells.mean()[counts > 0.9 * counts.median()].items():
            means = means.dropna()
            if len(means) >= SEASON_WEEKS and means.var() > (1 - WORTHY) * variances[sensor]:
                season = np.interp(weeks[own], means.index + 0.5, means)
                result[own, sensor] -= season - means.median()
    return result


def effects_of(values: Array, levels: Array, sizes: list[int]) -> list[Array]:
    """Return, for each category, how far each of its levels moves each sensor."""
    effects: list[Array] = []
    for codes, size in zip(np.nan_to_num(levels, nan=-1).astype(int).T, sizes, strict=True):
        rest = values - shifts(effects, levels)
        found = _medians(rest, codes, size) - _medians(rest, codes * 0, 1)
        found = np.nan_to_num(found) * (
            np.bincount(codes + 1, minlength=size + 1)[1:, None] >= FEWEST_ROWS
        )
        effects.append(found * (np.abs(found).max(0) > LEAST_EFFECT))
    return effects


def shifts(effects: list[Array], levels: Array) -> Any:
    """Return the rows' summed effects; NaN where a level that matters is missing."""
    padded = (np.vstack([it, np.where(it.any(0), np.nan, 0)]) for it in effects)
    codes = np.nan_to_num(levels, nan=-1).astype(int).T
    return sum(it[own] for it, own in zip(padded, codes, strict=False))


def _machines(groups: Array, machines: list[Any]) -> list[tuple[Array, int]]:
    return [(groups, len(machines))] + [(groups * 0, 1)] * (len(machines) > 1)


def _usual(
    calendar: Calendar, values: Array, steady: Array, slots: Array, groups: Array, n_groups: int
) -> tuple[Array, Array]:
    centres = np.repeat(_medians(values, groups, n_groups)[:, None], calendar.size, 1)
    if calendar.size > 1:
        found = _medians(steady, groups * calendar.size + slots, n_groups * calendar.size)
        found = found.reshape(centres.shape)
        centres = np.where((calendar.follows > 0) & ~np.isnan(found), found, centres)
    sizes = _by_cell(np.abs(values - centres[groups, slots]), groups)
    # The 95th percentile shrugs off wild cells; the mean serves a sensor that hardly ever moves.
    spreads = sizes.quantile(0.95).div(1.96).where(lambda it: it > 0, sizes.mean())
    return centres, spreads.reindex(range(n_groups)).to_numpy()


def _tamed(values: Array) -> Array:
    return values.clip(*_by_cell(values, np.zeros(len(values))).quantile([0.005, 0.995]).to_numpy())


def _by_cell(values: Array, cells: Array) -> Any:
    import pandas as pd

    return pd.DataFrame(values, copy=False).groupby(cells)


def _medians(values: Array, cells: Array, count: int) -> Array:
    return _by_cell(values, cells).median().reindex(range(count)).to_numpy()
