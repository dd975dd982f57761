"""`gnnstab gate` on a CSV file and a Parquet file of ten million rows: the whole command's time and peak memory."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def write(folder, kind, size):
    """A twentieth of the items vanishes, as many are new, and the order changes."""
    random, total = np.random.default_rng(0), size + size // 20
    logits, numbers = random.normal(-2, 1, total), pd.Series(np.arange(total) * 7)
    table = pd.DataFrame({"id": numbers if kind == "integers" else numbers.astype(str).str.zfill(10)})
    table["label"] = (random.random(total) < 1 / (1 + np.exp(-logits))).astype(int)
    table["region"] = pd.Categorical.from_codes(np.arange(total) % 4, ["north", "east", "south", "west"])
    for name, rows in (("march.csv", np.arange(size)), ("april.parquet", size // 20 + random.permutation(size))):
        table["score"] = (1 / (1 + np.exp(-logits - 0.2 * random.normal(size=total)))).round(6)
        (pd.DataFrame.to_csv if name.endswith("csv") else pd.DataFrame.to_parquet)(
            table.iloc[rows], folder / name, index=False
        )


def measure(kind, size):
    with tempfile.TemporaryDirectory() as folder:
        writer = multiprocessing.Process(target=write, args=(Path(folder), kind, size))  # its memory is not counted
        writer.start()
        writer.join()
        arguments = ["gate", "march.csv", "--candidate=april.parquet", "--groups=region", "--max_churn=0.1"]
        arguments.append("--json=gate.json")
        start = time.perf_counter()
        command = [sys.executable, "-m", "lightning_gnnstab", *arguments, "--adapter", "{threshold: 0.2}"]
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        seconds, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        return f"| {size:,} | {kind} | {seconds:.0f} | {busy:.0f} | {usage.ru_maxrss / 2**20:.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--ids", nargs="+", default=["integers", "strings"], choices=["integers", "strings"])
    options = parser.parse_args()
    print("| Rows | Ids | Seconds | CPU seconds | Peak GiB |\n|---|---|---|---|---|")
    for kind in options.ids:
        print(measure(kind, options.rows), flush=True)
