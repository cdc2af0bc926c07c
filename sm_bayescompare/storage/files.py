"""The file: a NumPy zip archive of arrays, with the rest of the state as JSON."""

import json
import os
import stat
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 2
# What reading a corrupt archive raises, depending on which bytes are wrong.
_READ_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    RuntimeError,
    KeyError,
    TypeError,
    ValueError,
)

type State = dict[str, Any]  # the manifest, and its "arrays"
type FilePath = str | os.PathLike[str]


def write_state(state: State, path: FilePath) -> None:
    """Replace the file in one step, keeping its mode and any symbolic link to it."""
    manifest = json.dumps({key: value for key, value in state.items() if key != "arrays"})
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as stream:
            if target.exists():
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            manifest_bytes = np.frombuffer(manifest.encode(), dtype=np.uint8)
            np.savez_compressed(
                stream, *state["arrays"], manifest=manifest_bytes, allow_pickle=False
            )
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def build_damage_error(path: FilePath) -> ValueError:
    """Return the error for a file that does not follow the schema."""
    return ValueError(
        f"{path} is damaged, or was not written by save(). For a pickle, use pickle.load."
    )


def read_state(path: FilePath) -> State:
    """Return the contents of a file. Raise ValueError if it is damaged, foreign or too new."""
    with open(path, "rb") as stream:
        try:
            archive = np.lib.npyio.NpzFile(stream)
            state = json.loads(bytes(archive["manifest"]))
            is_newer = state["format"] > FORMAT
            if not is_newer:
                state["arrays"] = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
        except _READ_ERRORS as error:
            raise build_damage_error(path) from error
    if is_newer:
        raise ValueError(
            f"{path} was saved in format {state['format']} by a newer sm_bayescompare; this one "
            f"reads formats up to {FORMAT}. Upgrade it."
        )
    return state
