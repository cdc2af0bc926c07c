"""Opening saved results: their figures at once, and their recipe when something new is asked."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from typing import Any

from .. import storage
from ..data.formulas.snapshot import Snapshot, copy_value
from ..inference.specification import Specification
from ..results.base import AnalysisResult
from ..results.glm import BayesianGLMResults
from ..results.regression import BayesianGLSCovResults, BayesianOLSResults
from .glm import BayesianGLM
from .model import BayesianOLS
lazy from ..results import saving
lazy from ..storage import files, format_1, plain, recipes
lazy from ..storage.codec import Decoder

FORMAT_1_NOTE = (
    "Recomputed on loading: the file is in format 1, which holds no figures, so these may differ "
    "from those that were saved."
)


def load(path: str | PathLike[str], variables: Mapping[str, Any] | None = None) -> Any:
    """Open a result that its `save` method wrote.

    The figures come from the file: loading computes nothing and runs no code. Asking the result
    something new runs the saved formulas and functions, and so does opening a file in format 1.
    Do either only with files that you trust.

    Parameters
    ----------
    path : str or path
        The file.
    variables : dict, optional
        What the file could not hold, by name: a table or an object that a formula reads, a
        function without source, or your own class of prior or error structure. Only new
        questions need them, and their error names any that is missing.

    Returns
    -------
    result
        An instance of the class that was saved.

    Examples
    --------
    >>> import tempfile
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data).fit()
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     res.save(f"{directory}/fit.smb")
    ...     loaded = smb.load(f"{directory}/fit.smb")
    >>> loaded.params.equals(res.params)
    True
    """
    if variables is not None and not isinstance(variables, Mapping):
        raise ValueError(f"variables must be a dict by name, not {type(variables).__name__}.")
    state = files.read_state(path)
    if not {"root", "objects"} <= state.keys():
        raise files.build_damage_error(path)
    if state["format"] == 1:
        return restore(state)
    supplied = Snapshot({name: copy_value(value) for name, value in (variables or {}).items()})
    builders: plain.Builders = {
        **plain.BUILDERS,
        **saving.BUILDERS,
        "result": _build_loaded_result,
        "annotated": _build_annotated_text,
    }
    try:
        result = Decoder(state, builders, partial(_run_recipe, state, supplied)).decode(
            state["root"]
        )
        result._saved.state = state
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise files.build_damage_error(path) from error
    return result


def restore(state: dict[str, Any]) -> Any:
    """Compute again the result or the model of a format 1 file or pickle."""
    builders = format_1.create_builders(state, _create_recipe_builders({}))
    result = Decoder(state, builders).decode(state["root"])
    if not isinstance(result, AnalysisResult):
        return result
    saved = saving.SavedResult({}, partial(_return_value, result), note=FORMAT_1_NOTE)
    return saving.create_loaded_result(type(result), saved)


storage.restore = restore


def _return_value(value: Any) -> Any:
    return value


def _get_public(name: str) -> Any:
    if name not in saving.get_package().__all__:
        raise ValueError(f"The file uses {name!r}, which this sm_bayescompare lacks. Upgrade it.")
    return getattr(saving.get_package(), name)


def _build_annotated_text(name: str, text: str, attributes: dict[str, Any]) -> str:
    value = str.__new__(_get_public(name), text)
    vars(value).update(attributes)
    return value


def _build_loaded_result(classes: list[str], figures: dict[str, Any], recipe: Any) -> Any:
    name = next((name for name in classes if name in saving.get_package().__all__), classes[0])
    return saving.create_loaded_result(_get_public(name), saving.SavedResult(figures, recipe))


def _build_model(kind: str, specification: Specification, covariance: Any) -> Any:
    model = _get_public(kind)._from_specification(specification)
    if covariance is not None:
        model._covariance = covariance
    return model


def _build_fit(model: Any, specification: Specification) -> Any:
    if isinstance(model, BayesianGLM):
        return BayesianGLMResults(model, specification)
    cls = BayesianOLSResults if isinstance(model, BayesianOLS) else BayesianGLSCovResults
    return cls(model, specification)


def _repeat_call(
    name: str, is_method: bool, arguments: list[Any], options: dict[str, Any], search_result: Any
) -> Any:
    if search_result is not None:
        options = options | {"_search_result": search_result}
    if is_method:
        return getattr(arguments[0], name)(*arguments[1:], **options)
    return _get_public(name)(*arguments, **options)


def _create_recipe_builders(supplied: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **recipes.create_builders(supplied),
        "public": lambda name, arguments: _get_public(name)(**arguments),
        "model": _build_model,
        "results": _build_fit,
        "call": _repeat_call,
    }


def _run_recipe(state: files.State, supplied: Mapping[str, Any], reference: Any) -> Any:
    return Decoder(state, _create_recipe_builders(supplied)).decode(reference)
