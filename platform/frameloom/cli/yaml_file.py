"""Reading the YAML files that users write: settings, search spaces and recipes."""

import re
from pathlib import Path
from typing import Any

import yaml

from ..errors import UserError

MAX_BYTES = 2**20


class _Loader(yaml.SafeLoader):
    """Without YAML's silent surprises: the last of two equal keys wins, 010 is eight, and 1:30 is ninety."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and re.fullmatch(r"[-+]?(0\d+|[\d_]+:[\d:._]+)", value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise UserError(f"{path} is over 1 MiB, so it is no settings file.")
        written = yaml.load(data, _Loader) or {}
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise UserError(f"{path} is not valid YAML. On line {line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(written, dict):
        raise UserError(f"{path} must hold lines of the form `name: value`.")
    return written
