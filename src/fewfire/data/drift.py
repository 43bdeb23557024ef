"""How sensors move in time: how long they remember, and how far they wander."""

import warnings

import numpy as np

from fewfire.io.matrices import Array

#: A sensor drifts if more than this share of its variance lies between the log's quarters.
DRIFTING = 0.5
#: With a window it may wander by so many deviations, times the square of that share; without, by
#: the second. More lets it drift for longer, and hides faults in its level unless a window is used.
ALLOWANCE, BARE_ALLOWANCE = 10, 2.5


def ranked(values: Array) -> Array:
    """Return each column's ranks, standardised, with 0 for a gap: no wild cell has a say."""
    ranks = np.zeros(values.shape)
    for own, column in zip(ranks.T, values.T, strict=True):
        known = np.sort(column[(is_known := ~np.isnan(column))])
        own[is_known] = sum(
            np.searchsorted(known, column[is_known], it) for it in ("left", "right")
        )
        own[is_known] -= len(known)
    return ranks / (ranks.std(0) + 1e-30)


def is_serial(values: Array, has_times: bool) -> bool:
    """Whether rows are like the ones just before them.

    Those of a table sorted by class or by a column are too. So without times, no column may be
    sorted, and some must also typically differ more the farther apart the rows are.
    """
    ranks = ranked(values)[:, np.fmax.reduce(values) > np.fmin.reduce(values)]
    is_alike = np.mean(ranks[1:] * ranks[:-1], 0) > max(0.15, 4 / len(ranks) ** 0.5)
    if has_times or not is_alike.any():
        return bool(is_alike.any())
    steps, lag = np.diff(ranks, axis=0), min(max(len(ranks) // 400, 4), 32)
    near, far = np.median(np.abs(steps), 0), np.median(np.abs(ranks[lag:] - ranks[:-lag]), 0)
    is_sorted = (steps >= 0).all(0) | (steps <= 0).all(0)
    is_moving = is_alike & (far > 1.4 * near) & (near > 0)
    return bool(is_alike.mean() >= 0.25 and is_moving.mean() >= 0.1 and not is_sorted.any())


def time_scales(values: Array) -> tuple[Array, Array]:
    """Return the lag at which each column's autocorrelation falls to 1 / e; and its period, or 0.

    A period is the top of the first rise above ½ that follows a fall below 0.
    """
    n = len(values)
    power = np.abs(np.fft.rfft(ranked(values), 2 * n, axis=0)) ** 2
    correlations, periods = np.fft.irfft(power, axis=0)[:n] / n, []
    for column in correlations.T:
        start = int(np.argmax((column > 0.5) & np.maximum.accumulate(column < 0)))
        length = max(int(np.argmax(column[start:] < 0)), 1)
        periods.append(start and start + int(column[start : start + length].argmax()))
    return (correlations < 1 / np.e).argmax(0), np.array(periods, int)


def drift_shares(values: Array, progress: Array, is_clean: bool) -> Array:
    """Return the share of each column's variance that lies between the quarters of a log.

    ``progress`` is how far through it each row is. Unless the log is clean, a sudden step may be a
    fault, and counts only as much as a usual one.
    """
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty columns.
        values = values.clip(*np.nanquantile(values, [0.005, 0.995], axis=0))
        parts = [values[(progress * 12).astype(int) == it] for it in range(12)]
        levels = np.stack([np.nanmean(part, 0) for part in parts])
        variances = np.stack([np.nanvar(part, 0) for part in parts])
        if not is_clean:
            steps = np.nan_to_num(np.diff(levels, axis=0, prepend=levels[:1]))
            most = 2 * np.median(np.abs(steps[1:]), 0)
            levels = np.cumsum(steps.clip(-most, most), 0)
        within = np.nanmean(variances, 0) if is_clean else np.nanmedian(variances, 0)
        between = np.nanvar(np.nanmean(levels.reshape(4, 3, -1), 1), 0)
        return np.nan_to_num(between / (np.nanvar(levels, 0) + within))
