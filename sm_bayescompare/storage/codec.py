"""Between values and a state: a list of tagged entries that refer to each other, and arrays."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .files import FORMAT, State
from .plain import Builders, Entry, UnsavableError, describe_plain

_JSON_TYPES = (type(None), bool, int, float, str)


class _Encoder:
    """Lists each object after those that it refers to. Equal arrays are stored once."""

    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self.arrays: list[np.ndarray] = []
        # Each value is held beside its index, so that its id is not reused.
        self._indices: dict[Any, tuple[int, Any]] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.float64 | np.int64 | np.bool | np.str_):
            return value.item()
        if type(value) in _JSON_TYPES:
            return value
        if type(value) is list:
            return [self.encode(item) for item in value]
        key: Any = id(value)
        is_array = type(value) is np.ndarray and not value.dtype.hasobject
        if is_array:
            key = value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        if key not in self._indices:
            if is_array:
                self.arrays.append(value)
                self.objects.append({"is": "array", "index": len(self.arrays) - 1})
            else:
                entry = value if isinstance(value, Entry) else describe_plain(value)
                fields = {name: self.encode(field) for name, field in entry.fields.items()}
                self.objects.append({"is": entry.tag} | fields)
            self._indices[key] = len(self.objects) - 1, value
        return {"object": self._indices[key][0]}


def is_plain(value: Any) -> bool:
    """Whether `value` is made only of entries and of the types in `plain`."""
    try:
        _Encoder().encode(value)
    except UnsavableError:
        return False
    return True


def encode_state(value: Any, version: str) -> State:
    """Return the state of a plain value, which this `version` of the package computed."""
    encoder = _Encoder()
    root = encoder.encode(value)
    header = {"format": FORMAT, "version": version, "root": root}
    return header | {"objects": encoder.objects, "arrays": encoder.arrays}


def defer(value: Any) -> Entry:
    """Return an entry that is decoded as a function, which decodes `value` when it is called."""
    return Entry("deferred", value=value)


class Decoder:
    """Builds each object once, on demand, by passing its fields to the builder of its tag.

    `decode_deferred` decodes the references in deferred entries; by default this decoder does.
    """

    def __init__(
        self, state: State, builders: Builders, decode_deferred: Callable[[Any], Any] | None = None
    ) -> None:
        self._entries: list[Mapping[str, Any]] = state["objects"]
        self._builders = {"array": lambda index: state["arrays"][index], **builders}
        self._decode_deferred = decode_deferred or self.decode
        self._objects: dict[int, Any] = {}

    def decode(self, value: Any) -> Any:
        """Return the object for a JSON value, a reference or a list of them."""
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        index = value["object"]
        entry = self._entries[index]
        if entry["is"] == "deferred":
            return partial(self._decode_deferred, entry["value"])
        if index not in self._objects:
            builder = self._builders[entry["is"]]
            fields = {name: self.decode(field) for name, field in entry.items() if name != "is"}
            self._objects[index] = builder(**fields)
        return self._objects[index]
