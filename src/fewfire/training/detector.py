"""Training a detector: several judges of how odd a row is.

A model finds the rows that it was trained on less odd than new ones, so a threshold set on the
first would not hold for the second. Here a row's own values pick the members that judge it, and
each member is trained only on rows that would not pick it. Old and new rows then stand alike.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Generator, Tensor

from fewfire.conflicts import check
from fewfire.data.scaling import Scaling
from fewfire.data.schema import Dataset
from fewfire.io.matrices import as_tensor
from fewfire.machine import hardware
from fewfire.model.detector import Detector, cell_errors
from fewfire.model.model import Model
from fewfire.network.feeds import known_cells
from fewfire.network.formula import record, split
from fewfire.network.layers import layer_of
from fewfire.network.mixtures import Axes, Mixture, Prototypes, centres_of, grouped
from fewfire.network.network import Network
from fewfire.settings import (
    AutoencoderSettings,
    DetectorSettings,
    TableSettings,
    chosen,
    parameters,
)
from fewfire.spec import Spec
from fewfire.training.resolve import draw_seed, resolve
from fewfire.training.train import train
from fewfire.training.views import Filler, View, straightened, where_any
from fewfire.training.voting import TRIMMED, joining, threshold

#: The most rows, and values, to learn from. The groups are too few to gain from more.
MOST_ROWS, MOST_VALUES = 12_000, 4_000_000
#: Each row is judged by two members, and each member has seen three quarters of the rows.
N_MEMBERS = 8
#: A member's most groups: of the first judge, of the second, and of prototypes.
GROUPS = (24, 32, 512)
#: With this many times the rows to learn from, nearly all rows are new, so one member will do. The
#: time is then all in scoring, so its first two judges get a quarter of the groups.
AMPLE = 8
#: The share of what gaps take from a vote that is given back.
AMENDED = 0.75
#: For a network: its noise, and its steps and batch.
NOISE, STEPS, BATCH = 0.4, 300, 256

#: From rows, as a view sees them, to columns of numbers.
Judge = Callable[[Tensor], Tensor]


def fit(
    s: DetectorSettings, base: AutoencoderSettings, everything: Dataset, n_groups: int = 0
) -> Detector:
    """With ``n_groups``, one member has so many, and the caller sets the threshold anew."""
    schema, n_rows = everything.schema, everything.matrix.shape[0]
    seed = draw_seed(base.random_state)
    order = np.random.default_rng(seed).permutation(n_rows)
    data = everything.subset(order[: max(200, min(MOST_ROWS, MOST_VALUES // schema.width))])
    lone = [n_groups] * 2 if n_groups else None
    if not lone and n_rows >= AMPLE * data.matrix.shape[0]:
        lone = [GROUPS[0] // 4, GROUPS[1] // 4]
    # The work is in many small products, which a GPU would not speed up.
    with hardware.computing_on(hardware.CPU):
        like = torch.empty(0, dtype=torch.float32, device="cpu")
        generator = Generator().manual_seed(seed)
        rows = schema.scaling.encoder(like)(as_tensor(data.matrix[:]).cpu())
        panel = Panel.fit(s, base, data, rows, lone, generator)
        votes = torch.cat(
            [panel.votes(block)[0] for block in rows.split(2**22 // max(schema.width, 1024) + 1)]
        )
    network = panel.networks[-1].network if panel.networks else _principal(panel, generator)
    spec = Spec(s, (), ()).for_network(network)
    spec = replace(panel.networks[-1].spec, settings=s) if panel.networks else spec
    joined = joining(votes, bool(schema.scaling.category_sizes))

    def outputs(x: Tensor) -> dict[str, Tensor]:
        votes, cells, guess = panel.votes(x)
        shares = cells.square() / (cells.amax(-1, True).square() + 1e-30)
        return {"blame": shares / (shares.sum(-1, True) + 1e-30) * joined(votes), "guess": guess}

    detector = Detector(schema, spec, network, parts=panel.networks, formula=record(outputs))
    n_judged = min(n_rows, math.ceil(200 / s.contamination))
    is_enough = n_groups or (len(rows) >= n_judged and len(panel.members) > 1)
    scores = (
        -joined(votes)[:, 0].numpy()
        if is_enough
        else detector.scores(everything.subset(order[-n_judged:]).matrix)
    )
    detector.threshold = threshold(scores, s.contamination)
    return detector


@dataclass
class Panel:
    """All the members, and the way from a row to those that judge it."""

    scaling: Scaling
    view: View
    filler: Filler
    #: Its product with a row is an angle, which says nothing of the row but which members it picks.
    compass: Tensor
    members: list[Judge]
    networks: list[Model]
    #: Whether there are so many rows that few new ones will leave a column's range by far.
    knows_ranges: bool
    #: What each vote gains for a row's `_absence`.
    amends: Tensor | None = None

    @classmethod
    def fit(
        cls,
        s: DetectorSettings,
        base: AutoencoderSettings,
        data: Dataset,
        rows: Tensor,
        lone: list[int] | None,
        generator: Generator,
    ) -> Panel:
        """If one member is enough, ``lone`` has the groups of its first two judges."""
        scaling = data.schema.scaling
        view = View.of(
            scaling,
            rows,
            bool(data.schema.layout.image_shape) or scaling.method in (None, "pixels"),
        )
        seen = view(scaling.tamer(rows)(rows))
        (filler, drawn), known = Filler.fit(seen, generator), known_cells(seen)
        compasses = rows.new_empty(rows.shape[1], 4).normal_(
            0, 60 / rows.shape[1] ** 0.5, generator=generator
        )
        panel = cls(
            scaling,
            view,
            filler,
            compasses[:, :1].contiguous(),
            [],
            [],
            len(rows) >= 50 * scaling.n_numbers,
        )
        angles = filler(view(rows)) @ compasses
        # Near copies would all be kept from one member, to which they would be news.
        _, kinds, counts = (
            (angles / 1.5).floor().unique(dim=0, return_inverse=True, return_counts=True)
        )

        def allowed(weights: Tensor) -> Tensor:
            marks = (weights[:, 0] == 0) | (counts[kinds] >= 3)
            return marks if marks.sum() >= 4 else torch.ones_like(marks)

        distances, straight = drawn.square().sum(1), straightened(scaling, view, drawn)
        is_usual = distances <= distances.quantile(1.0 if s.novelty else 1 - TRIMMED)
        most = [*lone, GROUPS[2]] if lone else list(GROUPS)
        for own in [slice(None)] if lone else map(allowed, _weights(angles[:, :1])):
            panel.members.append(
                _member(scaling, drawn[own], known[own], is_usual[own], straight, most, generator)
            )
        if _describes_network(base):
            panel.networks = [
                _network(base, data.subset(allowed(half).nonzero()[:, 0].numpy()))
                for half in _halves(angles[:, :1])
            ]
        panel.amends = panel._amends(rows[:1000], generator)
        return panel

    def _amends(self, rows: Tensor, generator: Generator) -> Tensor:
        """A filled gap is never odd, so whole rows would get the alarms. See how far votes fall."""
        draws = torch.empty_like(rows).uniform_(generator=generator)
        firsts = as_tensor(np.searchsorted(self.scaling.sources, self.scaling.sources))
        thinned = rows.masked_fill(draws[:, firsts] < 0.25, torch.nan)
        before, after = (self.votes(it)[0].quantile(1 - TRIMMED, 0) for it in (rows, thinned))
        lost = (self._absence(thinned) - self._absence(rows)).mean().clamp(min=0.1)
        # Fewer cells also make votes vary more, and a gap must never be what raises an alarm.
        return AMENDED * ((before - after) / lost).clamp(0, 1.5)

    def _absence(self, rows: Tensor) -> Tensor:
        """Return how far the logarithm of a sum of squares falls with the row's gaps."""
        known = (self.scaling.cell_errors(known_cells(rows)) > 0.0).type_as(rows).sum(-1, True)
        return (known * float(0.75 / (self.scaling.sources[-1] + 1)) + 0.25).log() * -1.0

    def votes(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logarithms of the judges' verdicts, each cell's error, and the filled rows."""
        seen = self.filler(self.view(rows))
        angles = seen.matmul(self.compass)
        n_columns = self.scaling.n_numbers + len(self.scaling.category_sizes)
        logs, cells = split(self._verdicts(seen, angles, 3 + n_columns), [3, n_columns])
        is_known = self.scaling.cell_errors(known_cells(rows)) > 0.0
        cells, guess = torch.where(is_known, cells + 1e-6, 0.0), self.view.undone(seen)
        votes = [logs]
        if self.networks:
            errors = [
                (cell_errors(guess, self.scaling, it, self.compass).sum(-1, True) + 1e-6).log()
                * half
                for it, half in zip(self.networks, _halves(angles), strict=True)
            ]
            votes.append(errors[0] + errors[1])
        # A cell beyond all that was seen makes those that it predicts look as wrong as itself.
        low, high = self.view(
            as_tensor(np.stack([self.scaling.low, self.scaling.high])).to(self.compass)
        )
        beyond = self.scaling.cell_errors(seen - seen.maximum(low).minimum(high))
        beyond = torch.where(is_known, beyond, 0.0)
        worst = cells * ((beyond - 4.0).relu() + 1.0) if self.knows_ranges else cells
        joined = torch.cat([*votes, (worst.amax(-1, True) + 1.0).log()], -1)
        joined = joined if self.amends is None else joined + self._absence(rows) * self.amends
        return joined, cells * (beyond * 4.0 + 1.0), guess

    def _verdicts(self, seen: Tensor, angles: Tensor, width: int) -> Tensor:
        if len(self.members) == 1:
            return self.members[0](seen)
        results = angles * self.compass.new_zeros(width)
        for member, weights in zip(self.members, _weights(angles), strict=True):
            results = where_any(weights, seen, results, member)
        return results


def _weights(angles: Tensor) -> list[Tensor]:
    """Return each member's weight for each row. They add up to 1, and never jump."""
    step = 2 * math.pi / N_MEMBERS
    bumps = (
        (angles - step * torch.arange(N_MEMBERS, dtype=torch.float32)).cos() - math.cos(step)
    ).relu()
    return split(bumps / bumps.sum(-1, True), [1] * N_MEMBERS)


def _halves(angles: Tensor) -> list[Tensor]:
    rising = (angles.sin() * 4.0 + 0.5).relu().minimum(torch.ones(1, dtype=torch.float32))
    return [rising, rising * -1.0 + 1.0]


def _member(
    scaling: Scaling,
    rows: Tensor,
    known: Tensor,
    is_usual: Tensor,
    straight: Judge,
    most: list[int],
    generator: Generator,
) -> Judge:
    """Return the function to three judges' logarithms, and then each cell's error."""
    usual = rows[is_usual] if is_usual.sum() >= 4 else rows
    mixtures = [
        Mixture.fit(own, min(count, len(own) // 25), generator)
        for own, count in ((usual, most[0]), (rows, most[1]))
    ]
    plain = straight(rows)
    groups = grouped(plain, min(most[2], len(rows) // 4), generator)
    prototypes = Prototypes.of(plain, groups, generator)
    cells = _cell_judge(scaling, rows, known, groups, generator)

    def judge(seen: Tensor) -> Tensor:
        remoteness, group = prototypes.remoteness(straight(seen))
        verdicts = torch.cat([*(mixture.oddness(seen) for mixture in mixtures), remoteness], -1)
        return torch.cat([verdicts.log(), cells(seen, group)], -1)

    return judge


def _cell_judge(
    scaling: Scaling, rows: Tensor, known: Tensor, groups: Tensor, generator: Generator
) -> Callable[[Tensor, Tensor], Tensor]:
    """Predict each column from all the others, and measure the error against its usual one."""
    units = rows.std(0, correction=0).clamp(0.08, 1)  # Or rare levels would hardly be heeded.
    units[: scaling.n_numbers] = 1
    prototypes = Prototypes.of(rows / units, groups, generator)
    precision, sizes = prototypes.precision(len(rows)), scaling.category_sizes
    edges = np.cumsum([scaling.n_numbers, *sizes]).tolist()
    inverses = [
        precision.block(slice(*span)).double().inverse().to(rows) for span in pairwise(edges)
    ]
    diagonal = precision.main_diagonal()[: scaling.n_numbers].contiguous()

    def errors(seen: Tensor, group: Tensor) -> Tensor:
        pushes = precision(seen / units - prototypes.centres.index_select(0, group))
        numbers, *categories = scaling.split(pushes, sizes)
        parts = [part.matmul(inverse) for part, inverse in zip(categories, inverses, strict=True)]
        return scaling.cell_errors(torch.cat([numbers / diagonal, *parts], -1) * units)

    is_known = scaling.cell_errors(known.clone()) > 0
    own = errors(rows, groups) * is_known
    usual = own.sum(0) / is_known.sum(0).clamp(min=1)
    is_number = torch.arange(own.shape[1]) < scaling.n_numbers
    if sizes:  # The few rows of a rare level make one group, however their numbers differ.
        counts = torch.bincount(groups)[:, None]
        local = centres_of(own, groups) * counts / (counts - 2).clamp(min=1)
        usual = torch.where(is_number, local.maximum(usual), usual)
    # A number that is nearly exact may still be rounded; a category is right or wrong.
    usual += torch.where(is_number, 0.01, 0.002)
    return lambda seen, group: (
        errors(seen, group) / (usual.index_select(0, group) if sizes else usual)
    )


def _describes_network(base: AutoencoderSettings) -> bool:
    usual = parameters(AutoencoderSettings())
    for_data = {"scale", *(it.name for it in fields(TableSettings))}
    return any(
        str(value) != str(usual[name])
        for name, value in parameters(base).items()
        if name not in for_data
    )


def _network(base: AutoencoderSettings, rows: Dataset) -> Model:
    if not base.sparsity:
        base = chosen(base, hidden=192, activation="relu", solver="soap")
    base = replace(base, noise=base.noise or (None if base.solver == "lbfgs" else "gaussian"))
    epochs = math.ceil(STEPS / math.ceil(rows.matrix.shape[0] / BATCH))
    base = chosen(base, batch_size=BATCH, max_iter=epochs)
    if base.noise == "gaussian":
        base = chosen(base, noise_level=NOISE * rows.schema.scaling.typical_spread)
    check(base)
    model = train(resolve(base, rows), rows)
    return replace(model, network=model.network.to(model.network.like.float()))


def _principal(panel: Panel, generator: Generator) -> Network:
    """Return the linear autoencoder of the groups' centres, for a user who asks for weights."""
    centres = panel.view.undone(panel.filler.centres)
    axes, mean = Axes.of(centres - centres.mean(0), generator, 8).axes, centres.mean(0)
    return Network([layer_of(axes, -mean @ axes, "linear"), layer_of(axes.T, mean, "linear")], 1)
