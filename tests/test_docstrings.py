"""Every public class, method and function has a NumPy-style docstring with an example."""

import inspect
from functools import cached_property

import pytest
from numpydoc.validate import validate

import sm_bayescompare as smb

# An extended summary and See Also are optional, and the summary starts on the line of the quotes.
OPTIONAL_CHECKS = {"ES01", "SA01", "GL01"}
# A property needs only its summary, which may start with a symbol.
PROPERTY_CHECKS = {"GL08", "SS01", "SS03"}
# Extension points construct or read these, and their methods are internal.
ARRAY_CONTAINERS = (smb.Mixture, smb.RFactor, smb.ScaledPrior, smb.FutureErrors)
# Users receive their instances, and do not call their constructors.
RETURNED_CLASSES = (smb.AnalysisResult, smb.Contour, smb.Probability)


def find_public_members():
    """Return, by path, each export and each member that does not inherit its docstring."""
    members = {f"sm_bayescompare.{name}": getattr(smb, name) for name in smb.__all__}
    for export in filter(inspect.isclass, list(members.values())):
        for cls in export.__mro__:
            is_internal = cls in ARRAY_CONTAINERS or cls in smb.BoundErrorStructure.__bases__
            if is_internal or not cls.__module__.startswith("sm_bayescompare"):
                continue
            for name, member in vars(cls).items():
                if name[0] == "_" or not (
                    inspect.isroutine(member) or isinstance(member, property)
                ):
                    continue
                if member.__doc__ or not inspect.getdoc(getattr(cls, name)):
                    members[f"{cls.__module__}.{cls.__name__}.{name}"] = member
    return members


@pytest.mark.parametrize("path", MEMBERS := find_public_members())
def test_docstring_passes_numpydoc(path):
    member = MEMBERS[path]
    errors = dict(validate(path)["errors"])
    failed_checks = errors.keys() - OPTIONAL_CHECKS
    if isinstance(member, property | cached_property):
        failed_checks &= PROPERTY_CHECKS
    elif inspect.isclass(member) and issubclass(member, RETURNED_CLASSES):
        failed_checks -= {"PR01"}
    assert not {code: errors[code] for code in failed_checks}


def test_every_result_class_is_exported(all_results):
    for result in all_results.values():
        assert getattr(smb, type(result).__name__) is type(result)
