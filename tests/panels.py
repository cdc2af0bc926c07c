"""Simulated panels, with the entity in `g` and the period in `t`."""

import numpy as np
import pandas as pd


def simulate_effects_panel(rng, group_count, slope, is_balanced=True):
    """The effects have the coefficient `slope` on the group component of x. z is time-invariant."""
    sizes = np.full(group_count, 5) if is_balanced else rng.integers(1, 10, group_count)
    groups = np.repeat(np.arange(group_count), sizes)
    x_effects, w_effects, z, effects = rng.normal(size=(4, group_count))[:, groups]
    x, w, errors = rng.normal(size=(3, len(groups)))
    data = pd.DataFrame({"g": groups, "x": x + x_effects, "w": w + 2 * w_effects, "z": z})
    y = data["x"] + data["w"] + z + slope * x_effects + effects + errors
    return data.assign(y=y, t=data.groupby("g").cumcount())


def simulate_dynamic_panel(rng, entity_count, period_count, rho=0.0):
    """y is an entity's effect plus an AR(1) series, stationary unless `rho` is 1. x is noise."""
    series = rng.normal(size=(entity_count, period_count))
    if rho < 1:
        series[:, 0] /= np.sqrt(1 - rho**2)
    for period in range(1, period_count):
        series[:, period] += rho * series[:, period - 1]
    entities, periods = np.indices(series.shape).reshape(2, -1)
    y = (series + rng.normal(size=(entity_count, 1))).ravel()
    return pd.DataFrame({"g": entities, "t": periods, "y": y, "x": rng.normal(size=len(y))})
