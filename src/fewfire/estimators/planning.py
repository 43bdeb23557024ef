"""What "auto" means for the solver, the batch size, the rate and the number of epochs."""

import math

from fewfire.estimators.choices import unless_auto
from fewfire.io.matrices import is_on_disk
from fewfire.network.activations import Relu
from fewfire.settings import AutoencoderSettings
from fewfire.solvers.job import Job
from fewfire.solvers.lbfgs import MEMORY
from fewfire.solvers.minibatch import Plan
from fewfire.solvers.rows import Rows, Stream


def lbfgs_bytes(job: Job, rows: Rows) -> int:
    network = job.objective.network
    values = 2 * len(rows) * len(network.layers[0].weight) + (2 * MEMORY + 12) * network.n_weights
    return values * network.dtype.itemsize


def method_for(job: Job, source: Rows | Stream, s: AutoencoderSettings, dictionary: bool) -> str:
    """L-BFGS where the objective is smooth and all rows are affordable; otherwise minibatches."""
    objective, network = job.objective, job.objective.network
    if dictionary:
        return "adam"
    if not isinstance(source, Rows) or is_on_disk(source.matrix) or not job.n_rows:
        return "soap"
    if _has_few_wide_rows(job):
        return "adam"
    kinked = (
        any(isinstance(layer.activation, Relu) for layer in network.layers) or s.sparsity == "l1"
    )
    random = s.noise or objective.dropout or network.selecting
    asks_for_batches = s.batch_size != "auto" or s.learning_rate != "auto"
    limit = 5e10 if objective.penalty else 1e10
    large = job.n_rows * max(network.n_weights, 50_000) > limit or lbfgs_bytes(job, source) > 2e9
    large = job.ranks.count(large) > 0
    return "soap" if kinked or random or asks_for_batches or large or network.depth > 1 else "lbfgs"


def _has_few_wide_rows(job: Job) -> bool:
    """So few rows say little about the curvature, and a long run would only memorise them."""
    width = len(job.objective.network.layers[-1].bias)
    return not job.objective.penalty and width > max(2048, 2 * (job.n_rows or width))


def plan_for(
    job: Job, method: str, s: AutoencoderSettings, dictionary: bool, streams: bool
) -> Plan:
    network, n_rows = job.objective.network, job.n_rows
    largest = 1024 if (n_rows or 0) > (1_000_000 if dictionary else 200_000) else 512
    batch_size = unless_auto(s.batch_size, min(largest, max(64, (n_rows or 10**9) // 16)))
    batch_size = min(batch_size, n_rows or batch_size)
    n_steps = 1700 if dictionary else 1200 if method == "soap" else 3000
    most = 40 if _has_few_wide_rows(job) else 200
    epochs = 1 if streams else min(most, math.ceil(n_steps / math.ceil((n_rows or 1) / batch_size)))
    if dictionary:
        rate = min(6e-3, 3e-3 * math.sqrt(8 * batch_size / network.widest))
    else:
        rate = {"soap": 8e-3, "adam": 3e-3, "sgd": 0.02}[method]
        rate *= min(1, math.sqrt(batch_size / 250), math.sqrt(1000 / network.widest))
        # Saturating units need large weights, which small steps take too long to reach.
        if bounds := getattr(network.layers[0].activation, "bounds", None):
            rate *= 6 / (bounds[1] - bounds[0]) ** 2
    scheduled = s.schedule == "auto"
    return Plan(
        method,
        int(batch_size),
        float(unless_auto(s.learning_rate, rate)),
        int(unless_auto(s.max_iter, epochs)),
        scheduled,
        scheduled,
        dictionary,
    )
