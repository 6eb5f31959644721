import pathlib

import pytest

from frameloom.models.task import Input, Task


@pytest.mark.parametrize(
    ("name", "kind", "default", "message"),
    [
        ("crf", int, {"crf": 1}, "taken"),
        ("still", bool, {"still": False}, "taken"),
        ("count", int, {}, "with a default"),
        ("mask", pathlib.Path, {"mask": pathlib.Path("a")}, "must be a switch"),
        ("times", list[float], {"times": [0.5]}, "a tuple of those"),
        ("times", tuple[float, ...] | None, {"times": None}, "default is a tuple"),
    ],
)
def test_an_option_that_an_interface_cannot_offer_is_refused_where_it_is_declared(name, kind, default, message):
    declared = {"__module__": __name__, "__annotations__": {name: kind}, "inputs": (Input("still", "picture", ""),)}
    with pytest.raises(TypeError, match=message):
        type("Mine", (Task,), declared | default)
