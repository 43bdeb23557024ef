"""Sensor logs: SKAB by its own protocol beside its leading model, NAB, and a million rows."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import fewfire as ff

N_TRAINING, STEPS = 400, 60
#: NAB's windows around the machine's faults.
FAULTS = [
    ("2013-12-10 06:25", "2013-12-12 05:35"),
    ("2013-12-15 17:50", "2013-12-17 17:00"),
    ("2014-01-27 14:20", "2014-01-29 13:30"),
    ("2014-02-07 14:55", "2014-02-09 14:05"),
]


def detector(seed, window="auto"):
    return ff.AutoencoderDetector(
        window=window, novelty=True, contamination=0.01, random_state=seed
    )


def with_fewfire(log, seed):
    began, model = time.perf_counter(), detector(seed).fit(log[:N_TRAINING])
    taken, scores = time.perf_counter() - began, -model.decision_function(log)
    return taken, scores, scores > 0


def with_keras(log, seed):
    """SKAB's convolutional autoencoder. Its time leaves out the first epoch, which compiles."""
    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    from keras.layers import Conv1D, Conv1DTranspose, Dropout

    keras.utils.set_random_seed(seed)
    X = log.select_dtypes("number").to_numpy("f")
    X = (X - X[:N_TRAINING].mean(0)) / X[:N_TRAINING].std(0)
    windows = np.lib.stride_tricks.sliding_window_view(X, STEPS, 0).transpose(0, 2, 1)
    known, half = windows[: N_TRAINING - STEPS + 1], {"strides": 2, "activation": "relu"}
    shape = {"kernel_size": 7, "padding": "same"}
    down = [Conv1D(32, **shape, **half), Dropout(0.2), Conv1D(16, **shape, **half)]
    up = [Conv1DTranspose(16, **shape, **half), Dropout(0.2), Conv1DTranspose(32, **shape, **half)]
    model, times = keras.Sequential([*down, *up, Conv1DTranspose(X.shape[1], **shape)]), []
    model.compile(keras.optimizers.Adam(1e-3), "mse")
    callbacks = [
        keras.callbacks.EarlyStopping(patience=5),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: times.append(time.perf_counter())),
    ]
    model.fit(known, known, 32, 100, 0, callbacks, validation_split=0.1)
    errors = np.abs(model.predict(windows, len(windows), verbose=0) - windows).mean(1).sum(1)
    is_odd = errors > np.quantile(errors[: len(known)], 0.999) * 4 / 3
    # As published, a row is flagged if all the windows that hold it are.
    flags = np.convolve(is_odd, np.ones(STEPS)) == STEPS
    return times[-1] - times[0], np.pad(errors, (STEPS - 1, 0)), flags


def pumps(folder, seeds):
    root = Path(folder, "signals", "skab")
    logs = [pd.read_csv(it, sep=";") for it in sorted(root.glob("[ov]*/*.csv"))]
    truths = [log.pop("anomaly").to_numpy()[N_TRAINING:] > 0 for log in logs]
    logs, truth = [log.drop(columns="changepoint") for log in logs], np.concatenate(truths)
    with_fewfire(logs[0], 0)
    print(f"{'':10}{'seconds':>9}{'AUC':>8}{'F1':>8}{'false alarms':>14}")
    for name, run in {"fewfire": with_fewfire, "Keras": with_keras}.items():
        figures = []
        for seed in seeds if name == "fewfire" else seeds[:1]:
            taken, scores, flags = zip(*(run(log, seed) for log in logs), strict=True)
            aucs = [roc_auc_score(y, it[N_TRAINING:]) for y, it in zip(truths, scores, strict=True)]
            flags = np.concatenate([it[N_TRAINING:] for it in flags])
            f1 = 2 * (flags & truth).sum() / (flags.sum() + truth.sum())
            figures.append([np.mean(taken), np.mean(aucs), f1, flags[~truth].mean()])
        print("{:10}{:9.3f}{:8.3f}{:8.3f}{:14.1%}".format(name, *np.median(figures, 0)))
    healthy = pd.read_csv(root / "anomaly-free" / "anomaly-free.csv", sep=";")
    first, second = healthy[: len(healthy) // 2], healthy[len(healthy) // 2 :]
    for window in "auto", None:
        rates = [np.mean(detector(it, window).fit(first).predict(second) < 0) for it in seeds]
        print(f"healthy second half, window={window}: {np.median(rates):.1%} alarms")


def cycles(folder, seeds):
    def read(name):
        return pd.read_csv(Path(folder, "signals", "nab", f"{name}.csv"))

    machine = read("machine_temperature_system_failure")
    faults = [machine.timestamp.between(*it).to_numpy() for it in FAULTS]
    for seed in seeds:
        model = detector(seed).fit(read("art_daily_small_noise"))
        for name in "art_daily_jumpsup", "art_daily_nojump":
            print(name, "alarms by day:", (model.predict(read(name)) < 0).reshape(14, -1).sum(1))
        flags = detector(seed).fit(machine[:2016]).predict(machine) < 0
        others = flags[~np.any(faults, 0)].mean()
        print("machine, by fault:", [int(flags[it].sum()) for it in faults], f"else {others:.1%}")


PYTHON = """import sys, pandas, fewfire
log = pandas.read_parquet(sys.argv[1])
fewfire.AutoencoderDetector(window="auto").fit(log).intervals(log)"""


def long_log(folder, seeds):
    """Seconds and peak memory of whole processes, on a million rows of 20 sensors."""
    rng, n = np.random.default_rng(0), 1_000_000
    waves = np.sin(np.arange(n)[:, None] / rng.uniform(5, 200, 4)) @ rng.normal(size=(4, 20))
    log = pd.DataFrame((waves + rng.normal(0, 0.3, (n, 20))).round(4)).add_prefix("sensor")
    log.insert(0, "time", pd.date_range("2026-01-01", periods=n, freq="10s"))
    with tempfile.TemporaryDirectory() as scratch:
        log.to_parquet(typed := f"{scratch}/log.parquet")
        log.to_csv(text := f"{scratch}/log.csv", index=False)
        command = ["-m", "fewfire", "outliers", text, "--window=auto", "-o", f"{scratch}/out.csv"]
        for name, arguments in {"Python": ["-c", PYTHON, typed], "command": command}.items():
            # A child's peak starts from its parent's, so a small process stands between.
            timer = [sys.executable, "-c", TIMER, sys.executable, *arguments]
            runs = [subprocess.check_output(timer).split()[-2:] for _ in seeds]
            print("{}: {:.1f} s, {:,.0f} MB".format(name, *np.median(np.array(runs, float), 0)))


TIMER = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
print(time.perf_counter() - began, peak)"""
