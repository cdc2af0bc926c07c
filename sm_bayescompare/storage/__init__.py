"""Plain, versioned data in and out. docs/saving.md gives the schema of each format."""

from collections.abc import Callable
from typing import Any

#: Pickles from release 0.1.0 call this name, so it must not move. `models.loading` assigns it.
restore: Callable[[dict[str, Any]], Any]
