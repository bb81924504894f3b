"""What the configuration files of a folder say about its data files."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from fastsim.files.loading import open_regular

_COUNT = "use_external_data_format"


def read(path: str) -> Any:
    """None for any other file, and for one that no loader could read either."""
    if not re.search(r"config.*\.json$", os.path.basename(path), re.IGNORECASE):
        return None
    try:
        with open_regular(path) as file:
            return json.load(file)
    except (OSError, ValueError, RecursionError):
        return None


def _parts(config: Any) -> Iterator[Any]:
    """Each value at any depth. A caller may change one before its own parts are visited."""
    pending = [config]
    while pending:
        yield (part := pending.pop())
        pending += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()


def file_names(config: Any) -> set[str]:
    """All that may be the name of a file, without its folder."""
    return {os.path.basename(part) for part in _parts(config) if isinstance(part, str)}


def drop_offsets(config: Any) -> None:
    """onnxruntime-genai loads `shared_initializers` by offset to spare memory, and otherwise from each model."""
    for part in _parts(config):
        if isinstance(part, dict):
            part.pop("shared_initializers", None)


def web_settings(config: Any) -> dict[str, Any] | None:
    """Those of transformers.js."""
    settings = config.get("transformers.js_config") if isinstance(config, dict) else None
    return settings if isinstance(settings, dict) else None


def recount(config: Any, before: Mapping[str, int], after: Mapping[str, int]) -> bool:
    """Tell transformers.js how many data files each model now has. Says whether the configuration is for it."""
    if (settings := web_settings(config)) is None:
        return False
    changed = {name: count for name, count in after.items() if count != before[name]}
    # Each device may have its own settings.
    for part in (part for part in _parts(settings) if isinstance(part, dict)):
        if changed and (_COUNT in part or (part is settings and any(changed.values()))):
            counts = part.get(_COUNT)
            # One number stands for all models, and a model's full name goes before any shorter one.
            part[_COUNT] = counts | changed if isinstance(counts, dict) else dict(after)
    return True
