"""Reading the YAML files that users write: settings, search spaces and recipes."""

import os
import re
from itertools import chain
from typing import Any

import yaml

from ..errors import UserError
from ..storage.files import absolute_url, is_local, read_if_there

MAX_BYTES = 2**20
MAX_DEPTH = 20


class _Loader(yaml.SafeLoader):
    """Without YAML's surprises: the last of two equal keys wins, 010 is eight, 1:30 ninety, and 2024-01-02 a date."""

    def construct_document(self, node: yaml.Node) -> Any:
        """An alias costs nothing here, but counts in full for whatever reads the result."""
        size, waiting = 0, [(node, 0)]
        while waiting:
            part, depth = waiting.pop()
            if depth > MAX_DEPTH:
                raise RecursionError
            if (size := size + len(part.value)) > MAX_BYTES:
                raise yaml.MarkedYAMLError(problem="its aliases expand to over 1 MiB", problem_mark=part.start_mark)
            if isinstance(part, yaml.CollectionNode):
                children = chain.from_iterable(part.value) if isinstance(part, yaml.MappingNode) else part.value
                waiting += [(child, depth + 1) for child in children]
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and re.fullmatch(r"[-+]?(0\d+|[\d_]+:[\d:._]+)|\d{4}-\d.*", value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def _head(path: str) -> bytes:
    if not is_local(path):
        if (data := read_if_there(path, MAX_BYTES + 1)) is None:
            raise UserError(f"{path} does not exist.")
        return data
    try:
        with open(absolute_url(path), "rb") as file:  # it may be a pipe, which fsspec cannot read
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def read_yaml(path: str | os.PathLike[str]) -> dict[str, Any]:
    data = _head(os.fspath(path))
    if not data.strip():
        raise UserError(f"{path} is empty.")
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is over 1 MiB, so it is no settings file.")
    try:
        written = yaml.load(data, _Loader) or {}
    except RecursionError:
        raise UserError(f"{path} nests over {MAX_DEPTH} levels deep, or has an alias that holds itself.") from None
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:  # PyYAML lets these through
        raise UserError(f"{path} is not valid YAML. A value does not fit its type: {error}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise UserError(f"{path} is not valid YAML. On line {line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(written, dict):
        raise UserError(f"{path} must hold lines of the form `name: value`.")
    return written
