import datetime
import re
import zipfile

import openpyxl
import pytest

from scalemark.analysis.compare.price_list import read_prices
from scalemark.errors import BadInput
from scalemark.importers.sheets import read_table

COLUMNS = {"gpus": (), "ips": (), "date": ()}
MARKDOWN = "| gpus | ips |\n|---|---|\n| 1 | 400 |\n"


@pytest.mark.parametrize(
    ("content", "titles"),
    [
        (f"## FP32\n\n{MARKDOWN}\n## FP16\n\nSome prose.\n{MARKDOWN}", [("FP32",), ("FP16",)]),
        (
            f"# H100\n## FP32\n{MARKDOWN}## FP16\n{MARKDOWN}# A100\n## FP32\n{MARKDOWN}",
            [("H100", "FP32"), ("H100", "FP16"), ("A100", "FP32")],
        ),
        (
            f"# Results\nFP32:\n{MARKDOWN}# Results\n{MARKDOWN}FP16:\n{MARKDOWN}",
            [("Results",)] * 2 + [("Results", "FP16:")],
        ),
        ("Our runs\nFP32\ngpus,ips\n1,400\n\nFP16\ngpus,ips\n1,900\n", [("FP32",), ("FP16",)]),
        ("gpus,ips,date\nFP32\n1,400\n2,800\nFP16\n1,900\n", [("FP32",), ("FP32",), ("FP16",)]),
        ("gpus,ips,date\n1,400\nAfter lunch\n2,800\n", [(), ()]),
    ],
)
def test_a_row_has_the_titles_above_its_table(write, content, titles):
    assert [row.titles for row in read_table(write(content), COLUMNS, ()).rows] == titles


def test_tables_with_no_title_are_told_apart(write):
    assert [row.header_line for row in read_table(write(MARKDOWN * 2), COLUMNS, ()).rows] == [1, 4]


def test_a_setting_above_the_table_is_listed(write):
    [place] = read_table(write("Title\ngpus,8\n\ndate,gpus,ips\n,2,800\n"), COLUMNS, ()).unread
    assert place.endswith("line 2")


def test_a_date_cell_reads_as_iso_whatever_its_format(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["date", "ips"])
    book.active.append([datetime.date(2026, 3, 2), 400])
    book.active["A2"].number_format = "d-mmm-yy"
    book.save(tmp_path / "book.xlsx")
    assert read_table(tmp_path / "book.xlsx", COLUMNS, ()).rows[0].text("date") == "2026-03-02 00:00:00"


def test_each_table_is_read_by_its_own_headings(write):
    other = "| layer | size |\n|---|---|\n| 3 | 7 |\n"
    table = read_table(write(f"{MARKDOWN}\n{other}\n| ips | gpus |\n|--|--|\n| 800 | 2 |\n"), COLUMNS, (), ["ips"])
    assert [(row.number("gpus"), row.number("ips")) for row in table.rows] == [(1, 400), (2, 800)]
    assert [place.split()[-1] for place in table.unread] == ["5"]


def test_a_row_of_units_or_a_ruled_row_is_not_a_header(write):
    content = "|date|gpus|ips|\n||gpus|ips|\n|-|-|-|\n|Monday|1|400|\n|-|-|-|\n|Friday|one|OOM|\n|-|-|-|\n"
    assert [row.text("date") for row in read_table(write(content), COLUMNS, ()).rows] == [None, "Monday", "Friday"]


def price_book(path, price, formats=("General", "General")):
    book = openpyxl.Workbook()
    for row in [("device", "price_per_hour"), ("H100", 3), ("A100", price)]:
        book.active.append(row)
    book.active["B2"].number_format, book.active["B3"].number_format = formats
    book.save(path)
    return path


def test_a_formula_is_empty_only_if_its_saved_result_is(tmp_path):
    written = price_book(tmp_path / "written.xlsx", "=16/8")
    with pytest.raises(BadInput, match="'=16/8' is not a number"):
        read_prices(written)
    for cell, prices in [("><f>16/8</f><v>2</v>", [3, 2]), (' t="str"><f>""</f><v></v>', [3])]:
        with zipfile.ZipFile(written) as source, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as saved:
            for name in source.namelist():
                saved.writestr(name, re.sub('(?<=r="B3").*?(?=</c>)', cell, source.read(name).decode()))
        assert [offer.price for offer in read_prices(tmp_path / "saved.xlsx").offers] == prices


def test_currencies_in_the_formats_of_cells_are_not_mixed(tmp_path):
    with pytest.raises(BadInput, match=r"mixes \$ and EUR"):
        read_prices(price_book(tmp_path / "x.xlsx", 2, ('"$"#,##0.00', "#,##0.00 [$€-407]")))
    alike = price_book(tmp_path / "x.xlsx", 2, ("[$-409]0.00", "#,##0.00 [$€-407]"))
    assert [offer.price for offer in read_prices(alike).offers] == [3, 2]
