"""Labels, name lists and tables."""

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from gausstwin.core import formatting
from gausstwin.core.formatting import TextTable


def test_midnight_is_omitted_unless_another_label_in_the_column_has_a_time():
    times = pd.date_range("2020-01-01", periods=3, freq="12h")
    assert formatting.format_entry_name("x", [times], 2) == "x[2020-01-02]"
    assert formatting.format_label_column(times[::2]) == ["2020-01-01", "2020-01-02"]
    assert formatting.format_label_column(times)[0] == "2020-01-01 00:00:00"


def test_rounding_never_merges_distinct_labels():
    assert formatting.format_label_column([2000.001, 2000.002]) == ["2000.001", "2000.002"]


def test_long_labels_are_truncated_to_one_line():
    assert formatting.format_label_column(["a\nb", "c" * 41]) == ["a b", "c" * 40 + "…"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [("", ""), ("a", "a"), ("ba", "a and b"), ("abcdefghij", "a, b, c, d, e, f, g, h and 2 more")],
)
def test_name_list(names, expected):
    assert formatting.format_names(list(names)) == expected


def test_left_aligned_text_has_no_trailing_spaces():
    table = TextTable([["name", "value"], ["a", "1"]], "Title", align="left")
    assert table.format_text(indent=2) == "Title\n  name  value\n  a     1"


def test_table_without_rows_shows_only_title_and_notes():
    table = TextTable([], "Title", ["Note."])
    assert table.format_text() == "Title\nNote."
    assert table.format_html() == "<div><p><strong>Title</strong></p><p>Note.</p></div>"
    assert table.format_markdown() == "**Title**\n\nNote."


def test_markup_in_any_field_is_rendered_literally():
    text = "<b>*a*|_b_</b>"
    table = TextTable([[text, text], [text, text]], text, [text])
    rendered_markdown = MarkdownIt().enable("table").render(table.format_markdown())
    for html in (table.format_html(), rendered_markdown):
        assert html.count("&lt;b&gt;*a*|_b_&lt;/b&gt;") == 6
