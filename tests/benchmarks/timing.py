"""Time and memory measurement, in Python and in R."""

import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd


def time_call(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_median_seconds(*functions, min_seconds=1.5):
    """Return each function's median time. Calls alternate, so system load affects all equally."""
    times, start = [], time.perf_counter()
    while len(times) < 2 or time.perf_counter() - start < min_seconds:
        times.append([time_call(function) for function in functions])
        if sum(times[0]) > 10:
            break
    medians = np.median(times[1:] or times, axis=0)
    return medians if len(functions) > 1 else medians[0]


def measure_peak_mb(function):
    """Return the peak memory that `function` allocates, in megabytes."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def run_r_script(package, code, frame):
    """Run `code` with `frame` as `d`. Return the printed numbers, or None if `package` is missing."""
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(Path(directory) / "d.csv", index=False)
        (Path(directory) / "run.R").write_text(
            f'if (!suppressMessages(require({package}))) quit()\nd <- read.csv("d.csv")\n{code}'
        )
        # BAS can exhaust the machine's memory.
        output = subprocess.check_output(
            ["sh", "-c", "ulimit -v 8000000; Rscript run.R"], cwd=directory, text=True
        )
    return np.array(output.split(), dtype=float) if output else None


def simulate_regression(row_count, column_count, seed=0):
    """Simulate correlated regressors. The first five have nonzero, decreasing coefficients."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count)) + 0.5 * rng.normal(size=(row_count, 1))
    y = x[:, :5] @ np.array([1, 0.5, 0.3, 0.2, 0.1])[:column_count] + rng.normal(size=row_count)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def print_measurement(label, value, peer_value=None, peer_name="", unit="s"):
    line = f"{label:<62}{value:>10.4g} {unit}"
    if peer_value is not None:
        line += f" {peer_value:>10.4g} {unit} {peer_value / value:>8.1f}x  {peer_name}"
    print(line, flush=True)
