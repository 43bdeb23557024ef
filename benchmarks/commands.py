"""Whole commands, imports included.

With FEWFIRE_BASELINE set to the src folder of another version, the large ones run beside it.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from corners import curved
from sklearn.metrics import roc_auc_score
from timing import Results, seconds

PYOD = """
import pandas as pd
from pyod.models.auto_encoder import AutoEncoder
table = pd.read_csv("in.csv")
table["outlier_score"] = AutoEncoder(verbose=0).fit(table).decision_scores_
table.to_csv("out.csv", index=False)
"""


def timed(scratch, *arguments, source=None, may_fail=False):
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    run = partial(subprocess.run, check=not may_fail, capture_output=True, cwd=scratch)
    return seconds(partial(run, env=environment), [sys.executable, *arguments])


def fewfire(scratch, line, **options):
    return timed(scratch, "-m", "fewfire", *line.split(), **options)


def startup(folder, seeds):
    with tempfile.TemporaryDirectory() as scratch:
        pd.DataFrame(curved(5000, 11)).add_prefix("c").to_csv(f"{scratch}/in.csv", index=False)
        fewfire(scratch, "train in.csv -o m.safetensors")
        calls = {
            "outliers, 5,000 rows": partial(fewfire, scratch, "outliers in.csv -o out.csv"),
            "PyOD": partial(timed, scratch, "-c", PYOD),
            "info": partial(fewfire, scratch, "info m.safetensors"),
            "a mistake": partial(fewfire, scratch, "train in.csv -o n --hidden 0", may_fail=True),
            "import torch": partial(timed, scratch, "-c", "import torch"),
        }
        times = np.median([[call() for call in calls.values()] for _ in seeds], 0)
    for name, taken in zip(calls, times, strict=True):
        print(f"{name:34}{taken:9.2f} s")


def credit(folder, n):
    """Rows drawn from a real table, with 3% of noise on their numbers."""
    table = pd.read_csv(Path(folder, "mixed", "credit.csv")).iloc[:, :11].dropna()
    table = table.sample(n, replace=True, random_state=0, ignore_index=True)
    numbers = table.select_dtypes("number")
    noise = np.random.default_rng(0).lognormal(0, 0.03, numbers.shape)
    return table.assign(**(numbers * noise).round(2))


def synthetic(n, d):
    return pd.DataFrame(curved(n, d).astype(float)).add_prefix("c").round(4)


def with_outliers(table, rng):
    """In the first 1% of the rows, shuffle each column."""
    n = len(table) // 100
    head = {name: rng.permutation(table[name][:n].to_numpy()) for name in table}
    is_odd = np.arange(len(table)) < n
    changed = pd.concat([pd.DataFrame(head), table[n:]], ignore_index=True)
    return changed, lambda out: roc_auc_score(is_odd, out["outlier_score"])


def with_gaps(table, rng):
    numbers, gappy = table.select_dtypes("number"), table.mask(rng.random(table.shape) < 0.1)

    def error(out):
        return ((out[numbers.columns] - numbers).abs() / numbers.std())[gappy.isna()].mean().mean()

    return gappy, error


def commands(folder, seeds):
    sources = {"fewfire": None, "baseline": os.environ.get("FEWFIRE_BASELINE")}
    for title, command, table in [
        ("credit, 1,000,000 × 11", "outliers", credit(folder, 10**6)),
        ("synthetic, 1,000,000 × 11", "outliers", synthetic(10**6, 11)),
        ("credit, 1,000,000 × 11", "impute", credit(folder, 10**6)),
        ("synthetic, 3,000 × 2,000", "impute", synthetic(3000, 2000)),
    ]:
        spoil, results = with_outliers if command == "outliers" else with_gaps, Results()
        spoilt, judge = spoil(table, np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as scratch:
            spoilt.to_csv(f"{scratch}/in.csv", index=False)
            for seed in seeds:
                for name, source in list(sources.items())[: 1 + bool(sources["baseline"])]:
                    line = f"{command} in.csv -o out.csv --random-state {seed}"
                    taken = fewfire(scratch, line, source=source)
                    results[name].append((taken, judge(pd.read_csv(f"{scratch}/out.csv"))))
        print(command, title)
        results.show("ROC AUC" if command == "outliers" else "absolute error")
