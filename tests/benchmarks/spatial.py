"""Spatial models: speed and estimates against PySAL's spreg, memory, and error rates."""

import json
import os
import resource
import subprocess
import time
from functools import partial
from itertools import product

import numpy as np

import sm_bayescompare as smb

from ..error_structures.spatial.maps import (
    build_grid,
    build_nearest_neighbours,
    fit_spatial,
    simulate_regions,
    standardize_rows,
)
from .timing import measure_median_seconds, print_measurement

STRUCTURES = {"error": smb.SpatialError, "lag": smb.SpatialLag}
# spreg builds its summary as part of the fit. The weights are built before the timer starts.
SPREG_SCRIPT = """
import contextlib, json, sys, time, warnings
import libpysal, numpy as np, spreg
from scipy import sparse
warnings.simplefilter("ignore")
task = json.load(sys.stdin)
w = libpysal.weights.W.from_sparse(sparse.csr_matrix(tuple(task["w"]), (len(task["y"]),) * 2))
model = spreg.ML_Lag if task["kind"] == "lag" else spreg.ML_Error
options = {"spat_impacts": None} if task["kind"] == "lag" else {}
start = time.process_time()
with contextlib.redirect_stdout(None):
    fit = model(np.array(task["y"])[:, None], np.array(task["x"]), w, method=task["method"], **options)
seconds = time.process_time() - start
print(json.dumps([seconds, fit.betas.ravel().tolist(), fit.std_err.tolist(), float(np.squeeze(fit.logll))]))
"""


def run_spreg(kind, w, frame, method):
    """Return spreg's seconds, estimates, standard errors and log likelihood."""
    task = {"kind": kind, "method": method, "w": [w.data, w.indices, w.indptr]}
    task |= {"y": frame["y"], "x": frame[["a", "b"]]}
    text = json.dumps(task, default=lambda values: np.asarray(values).tolist())
    command = [os.environ["SPREG_PYTHON"], "-c", SPREG_SCRIPT]
    return json.loads(subprocess.check_output(command, input=text, text=True))


def summarise_fit(kind, w, frame):
    return str(fit_spatial(STRUCTURES[kind](w), frame))


def benchmark_speed(shapes=((7, 7), (50, 60)), methods=("full", "ord", "LU")):
    for shape, kind in product(shapes, STRUCTURES):
        w = standardize_rows(build_grid(*shape))
        frame = simulate_regions(w, **{kind: 0.5})
        seconds = measure_median_seconds(partial(summarise_fit, kind, w, frame))
        label = f"Spatial {kind} fit and summary, {len(frame):,} regions"
        if "SPREG_PYTHON" not in os.environ:
            print(f"{label}: {seconds:.3f} s")
            continue
        for method in methods:
            peer_seconds, _, errors, _ = run_spreg(kind, w, frame, method)
            print_measurement(label, seconds, peer_seconds, f"spreg, {method}")
        actual = fit_spatial(STRUCTURES[kind](w), frame).summary_frame()["std_err"]
        print(f"Largest relative difference in std err: {max(abs(actual / errors[:3] - 1)):.0e}")


def measure_memory():
    w = standardize_rows(build_grid(316, 317))
    for kind in STRUCTURES:
        frame, start = simulate_regions(w, **{kind: 0.5}), time.process_time()
        summarise_fit(kind, w, frame)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{kind}, {len(frame):,} regions: {time.process_time() - start:.1f} s, {peak:.2f} GiB"
        )


def simulate_rates(kind, w, value, replicate_count):
    """Return the coverage of the spatial parameter and a slope, and two rates of BF10 > 20."""
    structure, outcomes = STRUCTURES[kind](w), []
    for seed in range(replicate_count):
        results = fit_spatial(structure, simulate_regions(w, **{kind: value}, seed=seed))
        intervals = [results.error_conf_int().iloc[0], results.conf_int().loc["a"]]
        is_covered = [low < true < high for (low, high), true in zip(intervals, [value, 1])]
        log_bfs = (
            results.log_bayes_factors["b"],
            results.bayes_factor(f"spatial.{kind} = 0").log_bf10,
        )
        outcomes.append([*is_covered, *(np.array(log_bfs) > np.log(20))])
    return np.mean(outcomes, axis=0)


def measure_error_rates(replicate_count=300):
    with_islands = build_grid(5, 6).tolil()
    with_islands[:4], with_islands[:, :4] = 0, 0
    maps = {
        "4 x 4 grid": standardize_rows(build_grid(4, 4)),
        "25 points, 3 nearest": build_nearest_neighbours(25, 3),
        "30 regions, 4 islands": standardize_rows(with_islands.tocsr()),
    }
    print("map, structure, true value: coverage of it and of a slope; BF10 > 20 for b and for it")
    for name, kind, value in product(maps, STRUCTURES, (0.0, 0.7)):
        rates = simulate_rates(kind, maps[name], value, replicate_count)
        print(f"{name:<24}{kind:<6}{value:<5}{rates.round(3)}", flush=True)
