"""Training an imputer: a network that restores hidden cells, and groups of like rows beside it.

Some known cells are never a target. They show how far to trust each guess, and its error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from fewfire.conflicts import check, check_imputing
from fewfire.data.scaling import Scaling
from fewfire.data.schema import Prepared, Schema, sample_of
from fewfire.errors import FewfireError
from fewfire.io.matrices import as_tensor
from fewfire.machine import hardware
from fewfire.model.imputer import LEVELS
from fewfire.model.model import Model
from fewfire.network.feeds import fill_gaps, known_cells
from fewfire.network.formula import record, split
from fewfire.network.gaps import Groups, Hiding, Normal, partners_of
from fewfire.network.network import Network
from fewfire.network.noise import Masking
from fewfire.settings import AutoencoderSettings, ImputerSettings, chosen
from fewfire.spec import Spec
from fewfire.training.blending import Blend, Guesses, measured
from fewfire.training.resolve import designed, planned, template
from fewfire.training.train import Keep, train

#: The most rows, and values, to learn from; a default run never gets through more.
MOST_ROWS, MOST_VALUES = 200_000, 16_000_000
#: The most rows for the models in closed form, and the most numbers a row for the groups.
CLOSED_ROWS, GROUPED_NUMBERS = 12_000, 64
#: This share of the cells, in at most so many rows, is for checking. They are hidden in TURNS
#: parts, so that a row is seldom checked with many more gaps than it has.
CHECKED, CHECKED_ROWS, TURNS = 0.07, 4000, 3
BATCH, RATE, DROPOUT = 384, 1e-2, 0.05
#: The steps grow with the root of the number of cells, up to this many. The groups make up for what
#: a longer run would learn.
MOST_STEPS = 600
#: Nor do steps × inputs pass this: in wide rows the normal model leaves little to learn.
MOST_WORK = 150_000
#: On many rows the groups treble the time to fill, so they must take this share off the error.
LEAST_GAIN = 0.015
#: Errors are judged in the columns' own units, so only a column more skewed than this is warped.
MOST_SKEW = 2.0
#: A training row's gaps are guessed by groups that lack its part, of this many, of the rows.
FOLDS = 6


def fit(s: ImputerSettings, X: Any, keep: Keep = id) -> Model:
    base = template(s, hidden=(128, 128), activation="relu", solver="soap", noise_level=0.2)
    check_imputing(base)
    check(base := replace(base, noise="masking", loss="squared", output="linear"))
    everything = Schema.infer(X, base, most_skew=MOST_SKEW).rows(X)
    schema, scaling = everything.schema, everything.schema.scaling
    given = as_tensor(sample_of(everything.matrix, MOST_ROWS, MOST_VALUES))
    if given.isnan().all(0).any():
        place = schema.layout.learnt[int(given.isnan().all(0).int().argmax())]
        name = schema.layout.labels[place]
        raise FewfireError(f"Column {name!r} has no known cell to learn from. Remove it.")
    spec = replace(_spec(base, Prepared(schema, given)), settings=s)

    with hardware.computing_on(hardware.CPU):
        generator = Generator().manual_seed(spec.seed)
        like = given.new_empty(0, dtype=torch.float32)
        given = given[torch.randperm(len(given), generator=generator, device=like.device)]
        rows = scaling.tamer(like)(scaling.encoder(like)(given))
        turns = _turns(rows, scaling, generator)
        unchecked, partners = rows.clone(), partners_of(rows[:CHECKED_ROWS])
        unchecked[: len(turns)][turns > 0] = torch.nan
        normal = Normal.fit(unchecked[:CLOSED_ROWS], as_tensor(scaling.mean).to(like), generator)

    def finished(model: Model) -> Model:
        with hardware.computing_on(hardware.CPU):
            guesser = Guesser(
                scaling, _hiding(spec, scaling, normal, partners, like), model.network.to(like)
            )
            return _blended(model, guesser, rows[:CLOSED_ROWS], unchecked[:CLOSED_ROWS], turns)

    data, so_far = Prepared(schema, rows, _targets(unchecked, scaling)), list[Model]()
    try:
        model = train(
            spec, data, feed=_hiding(spec, scaling, normal, partners, spec.like), keep=so_far.append
        )
    except KeyboardInterrupt, SystemExit:
        if so_far:
            keep(finished(so_far[-1]))
        raise
    return finished(model)


def _spec(base: AutoencoderSettings, rows: Prepared) -> Spec:
    (n_rows, n_columns), scaling = rows.matrix.shape, rows.schema.scaling
    steps = min(
        1.5 * math.sqrt(n_rows * min(n_columns, 100)), MOST_STEPS, MOST_WORK / scaling.width + 10
    )
    size = min(BATCH, max(64, math.ceil(n_rows / 2)))
    epochs = min(max(round(steps / math.ceil(n_rows / size)), 1), 100)
    rate = RATE * min(1, math.sqrt(250 / scaling.width))
    base = chosen(base, batch_size=size, learning_rate=rate, max_iter=epochs)
    spec = designed(chosen(base, weight_decay=1 / n_rows), rows.schema, n_rows)
    n_outputs = scaling.width + (len(LEVELS) - 1) * scaling.n_numbers
    widths = scaling.width + n_columns, *spec.hidden, n_outputs
    return planned(replace(spec, widths=widths, dropout=DROPOUT), base, rows)


def _hiding(
    spec: Spec, scaling: Scaling, normal: Normal, partners: Tensor | None, like: Tensor
) -> Hiding:
    sources = as_tensor(scaling.sources).to(like.device)
    firsts = torch.searchsorted(sources, sources.unique())
    noise = Masking(spec.noise_level, like, like, sources if scaling.category_sizes else None)
    return Hiding(
        noise,
        normal=normal.to(like),
        firsts=firsts,
        n_numbers=scaling.n_numbers,
        n_copies=len(LEVELS),
        partners=None if partners is None else partners.to(like),
    )


def _turns(rows: Tensor, scaling: Scaling, generator: Generator) -> Tensor:
    """Return, for the first rows' cells, the turn in which each is checked, or 0 for never."""
    rows = rows[: min(CHECKED_ROWS, max(300, 1_000_000 // rows.shape[1]))]
    draws = rows.new_empty(len(rows), int(scaling.sources[-1]) + 1).uniform_(generator=generator)
    turns = (draws[:, as_tensor(scaling.sources)] * TURNS / CHECKED).ceil()
    return turns * (turns <= TURNS) * known_cells(rows) * (known_cells(rows).sum(0) >= 10)


def _targets(rows: Tensor, scaling: Scaling) -> Tensor:
    """Aim past the ends of a column's range, so that a pile of zeros is met exactly, not nearly."""
    low, high = as_tensor(np.stack([scaling.low, scaling.high])).to(rows)
    reach = 0.03 * (high - low).clamp(max=6) * (torch.arange(len(low)) < scaling.n_numbers)
    return rows + reach * ((rows >= high - 1e-5).to(rows) - (rows <= low + 1e-5).to(rows))


@dataclass
class Guesser:
    scaling: Scaling
    hiding: Hiding
    network: Network
    groups: Groups | None = None

    def __call__(self, rows: Tensor) -> Guesses:
        """Return what each part makes of the gaps in scaled rows."""
        scaling, n = self.scaling, self.scaling.n_numbers
        low, high = as_tensor(scaling.fences).to(self.network.like)
        rows = torch.where(rows.maximum(low).minimum(high).eq(rows), rows, rows * torch.nan)
        known = known_cells(rows)
        inputs, linear = self.hiding.seen(rows, known)
        lower, middle, upper, logits = split(
            self.network.formula(inputs), [n, n, n, scaling.width - n]
        )
        median, known = linear + middle, known.narrow(-1, 0, n)
        filled = torch.where(known > 0.0, rows.narrow(-1, 0, n), median)
        local = self.groups.improved(filled, known * -1.0 + 1.0) if self.groups else linear
        return Guesses(filled, local, (middle - lower).relu(), (upper - middle).relu(), logits)

    def on(self, rows: Tensor) -> Guesses:
        blocks = map(self, rows.split(max(64, 2**14 // rows.shape[1])))
        return Guesses(*map(torch.cat, zip(*blocks, strict=True)))


def _grouping(rough: Tensor, rows: Tensor, seed: int) -> Callable[[Tensor], Groups]:
    """Return the function that fits groups to the rows' known numbers, and to guesses of the rest.

    A group would give a row's own guess back, so that guess must be one that others made.
    """
    groupings, n = Groups.groupings(rough, Generator().manual_seed(seed)), rough.shape[1]
    gaps, better = rows[:, :n].isnan(), rough.clone()
    for fold in range(FOLDS):
        own = torch.arange(len(rows), device=rows.device) % FOLDS == fold
        if (asked := own & gaps.any(1)).any():
            groups = Groups.fit(rough[~own], [it[~own] for it in groupings])
            better[asked] = groups.improved(rough[asked], gaps[asked].to(rough))
    return lambda known: Groups.fit(fill_gaps(known[:, :n], better), groupings)


def _blended(
    model: Model, guesser: Guesser, rows: Tensor, unchecked: Tensor, turns: Tensor
) -> Model:
    """Add the groups, and join the guesses as the checked cells advise."""
    scaling, checker = model.schema.scaling, guesser
    if 1 < scaling.n_numbers <= GROUPED_NUMBERS and len(rows) >= 20:
        fitted = _grouping(guesser.on(unchecked).network, unchecked, model.spec.seed)
        checker, guesser = (replace(guesser, groups=fitted(it)) for it in (unchecked, rows))
    cells = torch.cat([turns == turn for turn in range(1, TURNS + 1)])
    is_asked = cells.any(1).index_fill_(0, cells.new_zeros(1, dtype=torch.int64), True)
    truth, cells = rows[: len(turns)].repeat(TURNS, 1)[is_asked], cells[is_asked]
    hidden = cells
    if (partners := guesser.hiding.partners) is not None:
        draws = rows.new_empty(len(cells), 1).uniform_(generator=Generator().manual_seed(0))
        hidden = cells | (cells.to(rows) @ partners > draws)
    asked, truth = truth.masked_fill(hidden, torch.nan), truth.masked_fill(~cells, torch.nan)

    def joined(checker: Guesser, guesser: Guesser) -> Model:
        blend = Blend.fit(scaling, unchecked, guesses := checker.on(asked), truth)
        formula = record(lambda x: blend(guesser(x)))
        return replace(model, formula=formula, checks=measured(blend, guesses, truth))

    full = joined(checker, guesser)
    if guesser.groups and len(rows) == CLOSED_ROWS:
        plain = joined(*[replace(guesser, groups=None)] * 2)
        assert full.checks is not None
        assert plain.checks is not None
        shares = (full.checks[1] + 1e-12) / (plain.checks[1] + 1e-12)
        if np.nanmean(shares[: scaling.n_numbers]) > 1 - LEAST_GAIN:
            return plain
    return full
