"""A detector for rows in time order: it judges each by the window that ends with it."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from fewfire.data.windows import N_PARTS, Log, Series
from fewfire.errors import FewfireError, FewfireWarning
from fewfire.io.matrices import Array, as_tensor
from fewfire.log import listing
from fewfire.model.detector import Detector, Findings, suspects


class Monitor(Detector):
    """The schema is that of the rows, and its one part is the detector of their windows."""

    @property
    def series(self) -> Series:
        assert self.schema.series
        return self.schema.series

    @property
    def judge(self) -> Detector:
        (judge,) = self.parts
        assert isinstance(judge, Detector)
        return judge

    @property
    def networks(self) -> list[Any]:
        return self.judge.networks

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        raise FewfireError("A detector of windows cannot be exported.")

    def require_dense(self, consumer: str) -> None:
        raise FewfireError(f"{consumer} cannot hold a detector of windows.")

    def score_samples(self, X: Any) -> Array:
        log = self.log(X)
        scores = np.empty(len(log))
        for rows, summaries in log.blocks():
            scores[rows] = self.judge.scores(summaries)
        return scores

    def explain(self, X: Any) -> Array:
        return self.findings(X).blame

    def log(self, X: Any) -> Log:
        schema, windows = self.schema, self.series.windows
        line = self.timeline(X := schema.layout.intake(X))
        assert windows
        if unknown := [it for it in line.names if it not in windows.baseline.machines]:
            message = f"The model has not seen {listing([it or '(blank)' for it in unknown], 8)}, "
            message += "and judges by what is usual for all machines together."
            warnings.warn(message, FewfireWarning, stacklevel=1)
        return Log(windows, schema.scaling, schema.layout.held(X), line)

    def findings(self, X: Any) -> Findings:
        return self.findings_in(self.log(X))

    def findings_in(self, log: Log) -> Findings:
        layout, n = self.schema.layout, self.schema.scaling.n_numbers
        blame = np.empty((len(log), layout.n_features), np.float32)
        for rows, summaries in log.blocks():
            parts, levels = np.split(self.judge.blame(summaries), [N_PARTS * n], 1)
            cells = np.hstack([parts.reshape(len(rows), N_PARTS, n).sum(1), levels])
            blame[rows] = np.nan_to_num(layout.by_column(cells))
        expected = partial(self._expected, log)
        return Findings(
            self, log.matrix, blame, lambda: log.line, lambda rows: suspects(blame[rows]), expected
        )

    def _expected(self, log: Log, rows: Array, places: Array) -> Array:
        """A drifting sensor is expected to stay where it has lately been."""
        scaling, drifting = self.schema.scaling, self.series.drifting
        n = scaling.n_numbers
        hidden, result = self.cells_at(places), log.matrix[rows].astype(float)
        positions = log.line.positions[rows]
        for block in np.unique(positions // 4096):
            own = np.flatnonzero(positions // 4096 == block)
            start, stop = int(positions[own].min()), int(positions[own].max()) + 1
            seen = log.summaries(start, stop)[positions[own] - start].astype(float)
            gaps = np.hstack([np.tile(hidden[own, :n], N_PARTS), hidden[own, n:]])
            guesses = self.judge.guesses(np.where(gaps, np.nan, seen))
            departures = guesses[:, :n] + guesses[:, n : 2 * n]
            departures[hidden[own, :n].all(1)] = 0
            departures[:, drifting] = (seen[:, :n] - seen[:, 2 * n : 3 * n])[:, drifting]
            centres, spreads = log.usual(rows[own])
            scaled = as_tensor(
                np.pad(centres + spreads * departures, [(0, 0), (0, scaling.width - n)])
            )
            numbers = scaling.decoder(scaled)(scaled).numpy()[:, :n]
            numbers = np.where(scaling.whole, numbers.round(), numbers)
            found = np.hstack([numbers, guesses[:, N_PARTS * n :]])
            result[own] = np.where(hidden[own], found, result[own])
        return result
