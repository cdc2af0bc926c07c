"""The validation of `cov_type` and `cov_kwds`. Each key is either used or refused by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from statsmodels.stats import sandwich_covariance

from .. import validation
from ..data.design import Design
from ..data.formulas.snapshot import FrozenFunction
from ..data.time.timeline import Timeline
from ..data.time.times import TimeColumns
from ..numerics.arrays import Array
from .sandwich import Sandwich

KERNEL_KEYS = ("kernel", "weights_func")
SERIAL_KEYS = frozenset({"maxlags", "use_correction", "keep_gaps", *KERNEL_KEYS})
# The keys of `cov_kwds` that each `cov_type` accepts.
COV_KWDS: Mapping[str, frozenset[str]] = frozendict(
    {
        **dict.fromkeys(("nonrobust", "HC0", "HC1", "HC2", "HC3"), frozenset()),
        "HAC": SERIAL_KEYS,
        "hac-groupsum": SERIAL_KEYS | {"time", "df_correction"},
        "cluster": frozenset({"groups", "use_correction", "df_correction"}),
    }
)
SPELLINGS = frozendict({name.lower(): name for name in COV_KWDS} | {"nw-groupsum": "hac-groupsum"})
# The remedy for each of statsmodels' other types.
UNSUPPORTED_COV_TYPES = frozendict(
    dict.fromkeys(
        ("cluster-crv3", "cluster-jk"),
        "Use cov_type='cluster': its posterior and Bayes factors already allow for few clusters.",
    )
    | dict.fromkeys(
        ("hac-panel", "nw-panel"),
        "Pass entity= and time= to the model, and use cov_type='HAC' with 'use_correction': True.",
    )
    | dict.fromkeys(
        ("fixed scale", "fixed_scale"),
        "State a known variance with prior=NormalGamma(..., s2=scale) and a large nu.",
    )
)


def parse_sandwich(design: Design, cov_type: str, cov_kwds: Any, use_t: Any) -> Sandwich | None:
    """Validate the arguments of `fit()`. Return None for "nonrobust"."""
    if not isinstance(cov_kwds, Mapping | None):
        raise ValueError(f"cov_kwds must be a dict, not {type(cov_kwds).__name__}.")
    options = dict(cov_kwds or {})
    use_t = options.pop("use_t", use_t)
    if remedy := UNSUPPORTED_COV_TYPES.get(str(cov_type).lower()):
        raise ValueError(f"cov_type={cov_type!r} is not supported. {remedy}")
    cov_type = SPELLINGS.get(str(cov_type).lower(), cov_type)
    validation.validate_choice("cov_type", cov_type, tuple(COV_KWDS))
    if unknown := set(options) - COV_KWDS[cov_type]:
        raise ValueError(
            f"cov_type={cov_type!r} does not take {sorted(unknown, key=str)}; its cov_kwds are "
            f"{sorted(COV_KWDS[cov_type])}."
        )
    if cov_type == "nonrobust":
        return None
    _validate_flags(cov_type, options | {"use_t": use_t})
    if cov_type == "cluster":
        clusters, labels = zip(*_encode_clusters(design, options.pop("groups", None)))
        return Sandwich(cov_type, options, list(clusters), bool(use_t), labels)
    if "maxlags" in COV_KWDS[cov_type]:
        options = _validate_serial_options(design, cov_type, options)
    return Sandwich(cov_type, options, [], bool(use_t))


def _validate_flags(cov_type: str, options: dict[str, Any]) -> None:
    for name in ("use_t", "use_correction", "df_correction", "keep_gaps"):
        value = options.get(name)
        choices: tuple[Any, ...] = (True, False)
        if (cov_type, name) == ("hac-groupsum", "use_correction"):
            choices = (False, "hac", "cluster")
        if value is not None and not (np.isscalar(value) and value in choices):
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def _validate_serial_options(
    design: Design, cov_type: str, options: dict[str, Any]
) -> dict[str, Any]:
    """Return the validated `cov_kwds` with their defaults, and with functions that pickle."""
    if "maxlags" not in options:
        raise ValueError(f"cov_type={cov_type!r} needs cov_kwds={{'maxlags': ...}}.")
    maxlags = options["maxlags"]
    if maxlags is not None and validation.validate_integer("maxlags", maxlags, 0) >= design.nobs:
        raise ValueError(f"maxlags must be below the {design.nobs} rows used, not {maxlags}.")
    for name in KERNEL_KEYS:
        if callable(options.get(name)):
            options[name] = FrozenFunction(options[name])
        elif options.get(name) is not None:
            kernels = list(sandwich_covariance.kernel_dict)
            validation.validate_choice(f"{name}, if not a function,", options[name], kernels)
    time, entity = design.dataset.time_columns
    if cov_type == "hac-groupsum":
        if options.get("time") is not None:
            time = options["time"]
            options["time"] = _count_periods(design, *_encode_argument(design, time, "time"))
        elif time is None:
            raise ValueError(
                "cov_type='hac-groupsum' needs the period of each row. Pass time= and entity= to "
                "the model, or cov_kwds={'time': ...}."
            )
        elif entity is None:
            options["time"] = _count_periods(
                design, *_encode_argument(design, time.array[design.rows], "time")
            )
    # Without times, rows are successive as in statsmodels, even around a dropped one.
    options.setdefault("keep_gaps", time is not None)
    return options


def _encode_argument(design: Design, argument: Any, key: str) -> tuple[Array, pd.Index]:
    """Return the codes of the rows used, and the levels, of the column or array cov_kwds[`key`]."""
    if not isinstance(argument, str | pd.Series) and np.shape(argument) == (design.nobs,):
        codes, levels = pd.factorize(pd.Series(argument))
    else:
        codes, levels = design.encode_groups(
            design.dataset.read_groups(argument, key, partial=True)
        )
    if missing_count := np.count_nonzero(codes < 0):
        raise ValueError(
            f"The {key} values are missing in {missing_count} of the rows used. Fill them in, or "
            "exclude those rows with subset=."
        )
    return codes, levels


def _count_periods(design: Design, codes: Array, times: pd.Index) -> Array:
    """Return each row's integer period, from its code among the distinct `times`."""
    # statsmodels takes such integers as period numbers, whatever their spacing.
    if times.dtype.kind in "iu" and times.min() >= 0 and times.max() <= 2 * design.nobs:
        return times.to_numpy(dtype=int)[codes]
    columns = TimeColumns(pd.Series(times), None)
    return Timeline.from_columns(columns, len(times), design.dataset.build_grid).period[codes]


def _encode_clusters(design: Design, groups: Any) -> list[tuple[Array, pd.Index]]:
    """Convert cov_kwds["groups"] to the codes of the rows used, and the labels, of each factor."""
    if groups is None:
        raise ValueError(
            "cov_type='cluster' needs cov_kwds={'groups': ...}, with one or two column names or "
            "arrays."
        )
    if isinstance(groups, pd.DataFrame):
        groups = [column for _, column in groups.items()]
    elif isinstance(groups, np.ndarray) and groups.ndim == 2:
        groups = list(groups.T)
    elif not isinstance(groups, list | tuple) or len(groups) in (design.nobs, len(design.dataset)):
        groups = [groups]
    if len(groups) not in (1, 2):
        raise ValueError(f"Errors can be clustered in one or two ways, not {len(groups)}.")
    return [_encode_argument(design, argument, "groups") for argument in groups]
