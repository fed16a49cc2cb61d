"""Decimal commas and thousands separators, in scene tables and filter conditions."""

import numpy as np
import pytest

from alround.catalogue.numbers import parse_number
from alround.errors import InputError
from testkit.factories import make_noise, write_raster
from tests.support.archives import load_catalogue


def filter_table(directory, cell, condition):
    """Return the names of the scenes that match: `a.tif` has 120, and `b.tif` has `cell`."""
    for name in "ab":
        write_raster(directory / f"{name}.tif", make_noise())
    (directory / "scenes.csv").write_text(f'href,altitude\na.tif,120\nb.tif,"{cell}"\n')
    return list(load_catalogue(directory / "scenes.csv", filter={"where": [condition]}).scenes)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.200", 1.2),
        ("0,125", 0.125),
        ("12,5 %", 12.5),
        ("1200,125", 1200.125),
        ("-1,200.5", -1200.5),
        ("1,200,000", 1_200_000),
        ("1,20,000", 120_000),
        ("1.200.000", 1_200_000),
        ("1 200", 1200),
        ("1,2,3", None),
        ("10.0.1", None),
        ("nan", None),
    ],
)
def test_parse_number_returns_expected_value(text, expected):
    assert parse_number(text) == expected


@pytest.mark.parametrize("separators", [",.", ".,", " ,", "\u202f,", "'."])
def test_parse_number_inverts_locale_formatting(separators):
    rng = np.random.default_rng(0)
    for number in (rng.normal(size=200) * 10.0 ** rng.integers(0, 9, 200)).round(2):
        assert parse_number(f"{number:,.2f}".translate(str.maketrans(",.", separators))) == number


@pytest.mark.parametrize(
    ("cell", "condition", "expected"),
    [
        ("1,200.5", "altitude <= 500", ["a.tif"]),
        ("1200", "altitude > 1,100.5", ["b.tif"]),
        ("2", "altitude > 2,5", ["a.tif"]),
        ("200", "altitude = 120, 200", ["a.tif", "b.tif"]),
        ("1,200", "altitude != unknown", ["a.tif", "b.tif"]),
    ],
)
def test_filter_compares_numbers_with_separators(tmp_path, cell, condition, expected):
    assert filter_table(tmp_path, cell, condition) == expected


@pytest.mark.parametrize(
    ("cell", "condition", "message"),
    [
        ("1,200", "altitude <= 500", "'altitude': '1,200' is ambiguous.*1200 or 1.200"),
        ("1,200 m", "altitude <= 500", "'1,200 m' is not a number"),
        ("5", "altitude <= 1,200", "where: .*'1,200' is ambiguous"),
        ("5", "altitude != 1,200", "1200 or 1, 200"),
        ("5", "altitude <= 1, 200", "takes one value"),
    ],
)
def test_filter_refuses_ambiguous_comma(tmp_path, cell, condition, message):
    with pytest.raises(InputError, match=message):
        filter_table(tmp_path, cell, condition)
