import pytest

from alround.reporting.tables import format_fields, format_table


@pytest.mark.parametrize(
    "name",
    [
        "[bold]x[/bold]",
        "[/unopened]",
        ":smile:",
        "back\\[slash]",
        pytest.param("x" * 500, id="long-word"),
        pytest.param("many " * 99 + "words", id="long-phrase"),
    ],
)
def test_format_table_keeps_text_verbatim(name):
    assert format_table([[name, 1]], "<>") == [f"  {name}  1"]


def test_format_table_aligns_columns():
    assert format_table([["a", 100], ["bcd", 2]], "<>", indent="") == ["a    100", "bcd    2"]


def test_format_fields_omits_false_values():
    assert format_fields({"Tiles": 3, "Rejected": "", "Holdout": None}) == ["  Tiles  3"]
