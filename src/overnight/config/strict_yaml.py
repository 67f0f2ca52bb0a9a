"""Read a settings file. `--help` has no need of YAML, so `config` imports this late."""

import io
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from overnight.errors import OvernightError


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = deepcopy(_parsed(path.read_text("utf-8-sig")))
    except (yaml.YAMLError, UnicodeDecodeError, RecursionError) as error:
        raise OvernightError(f"{path} is not YAML in UTF-8: {error}", "Correct it and try again.") from None
    if not isinstance(values, dict | None):
        raise OvernightError(f"{path} holds no settings.", "Write lines such as `model.layers: 4`.")
    return values or {}


@lru_cache(16)
def _parsed(text: str) -> Any:
    """A run's config.yaml is read dozens of times by one command, and YAML is slow to parse."""
    # From a stream, an error does not quote the line, which may hold a password.
    return yaml.load(io.StringIO(text), _StrictLoader)


class _StrictLoader(yaml.SafeLoader):
    """Refuses what plain YAML would misread in silence: a repeated key, and `1:30` taken as 90."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key, value in node.value:
            if keys.count(key.value) > 1:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            if isinstance(value, yaml.ScalarNode) and not value.tag.endswith(":null"):
                value.tag = "tag:yaml.org,2002:str"  # Each setting's own type parses it, as with --set.
        return super().construct_mapping(node, deep)
