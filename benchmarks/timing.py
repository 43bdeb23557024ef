"""Running jobs and printing their medians."""

import argparse
import time
from collections import defaultdict

import numpy as np


def has_bfloat16(device):
    """Where bfloat16 is emulated, it would slow a peer down many times."""
    import torch

    from fewfire.network.products import has_fast_bfloat16

    return has_fast_bfloat16(torch.device(device))


def seconds(function, *arguments):
    time.sleep(0.3)  # The last contestant's threads may still be spinning.
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


class Results(defaultdict):
    """For each contestant, a (seconds, quality) pair for each seed."""

    def __init__(self):
        super().__init__(list)

    def show(self, quality):
        medians = {name: np.median(runs, 0) for name, runs in self.items()}
        ours = next(taken for name, (taken, _) in medians.items() if name.startswith("fewfire"))
        print(f"{'':34}{'seconds':>9}{quality:>25}{'× fewfire':>11}")
        for name, (taken, value) in medians.items():
            print(f"{name:34}{taken:9.3f}{value:25.5f}{taken / ours:11.1f}", flush=True)


def main(jobs, description, default=None):
    by_name = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", help="the data folder")
    parser.add_argument("jobs", nargs="*", help=f"any of: {', '.join(by_name)}")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.jobs or default or by_name:
        print(f"\n== {name}", flush=True)
        by_name[name](arguments.data, range(arguments.seeds))
