"""The checks that need no torch."""

from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from mechground import MechgroundError
from mechground.core.validation import built_in_name, check_device, explained


class Inner(BaseModel):
    scales: list[float | Literal["search"]]


class Outer(BaseModel):
    inner: Inner


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        (
            {"scales": [1, "x"]},
            r"^f: inner\.scales = 'x'\. Input should be a valid number.* Mend\.$",
        ),
        ({"scales": "x" * 999}, r"^.{,200}$"),
        ({}, r"^f: the key 'inner\.scales' is missing\. Mend\.$"),
    ],
)
def test_a_fault_is_named_by_its_key(inner, message):
    with pytest.raises(MechgroundError, match=message), explained("f", "Mend."):
        Outer(inner=inner)


def test_a_built_in_name_is_known_in_any_case():
    given = ["Frames", Path("FRAMES"), "frames.csv", "./frames", 3]
    assert [built_in_name(name, ["frames"]) for name in given] == ["frames"] * 2 + [None] * 3


@pytest.mark.parametrize("name", ["banana", "cuda:", "cuda:01", "cuda:٣", "cuda:" + "9" * 30])
def test_an_unknown_device_is_refused(name):
    check_device("cuda:1")
    with pytest.raises(MechgroundError, match="Unknown device"):
        check_device(name)
