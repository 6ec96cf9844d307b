import openpyxl
import pytest

from scalemark.analysis.compare.price_list import read_prices
from scalemark.analysis.report import charts, html, markdown
from scalemark.analysis.report.document import Document, Section, Table
from scalemark.analysis.statistics import Estimate
from scalemark.errors import BadInput
from scalemark.importers import detect
from scalemark.importers.sheets import read_table

PRICES = {"device": ("card",), "price": ("price per hour",)}
FORMS = {
    "german": lambda text: text.replace(",", ";").replace("612.5", "612,5").replace("1190", "1.190"),
    "thousands": lambda text: text.replace("1190", '"1,190"'),
    "french": lambda text: text.replace(",", "\t").replace("612.5", "612,5").replace("1190", "1\u202f190"),
    "full-width": lambda text: text.replace("AMP", "\uff21\uff2d\uff30").replace("1190", "\uff11190"),
    "colour": lambda text: text.replace("L4", "\x1b[32mL4\x1b[0m"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "cp1252": lambda text: f"Résultats, été\n{text}".encode("cp1252"),
    "sep": lambda text: "sep=;\r\n" + text.replace(",", ";").replace("\n", "\r\n"),
    "untidy": lambda text: "Model comparison,,\n,,\n" + text.replace("\n", ",,\n\n") + "Total,,,,,1802.5\nBy Kim\n",
    "units": lambda text: text.replace("\n", ",epoch\n,,-,-,,-,s\n", 1),
    "synonyms": lambda text: "GPU,Network,# GPUs,Batch Size,DType,Throughput (img/s)\n" + text.split("\n", 1)[1],
}


def prices(write, content):
    return [row.number("price") for row in read_table(write(content), PRICES, ["device", "price"]).rows]


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_a_spreadsheet_saves_it_is_the_same_table(made, read, form):
    clean = read(made.table())
    assert [(r.spec["gpus"], r.spec["precision"], r.metrics["total_ips"]) for r in clean] == [
        (1, "fp16", 612.5),
        (2, "fp16", 1190),
    ]
    assert read(FORMS[form](made.table())) == clean


def test_a_workbook_is_the_same_table_with_merged_cells_and_a_cover_sheet(made, read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Our benchmarks"])
    sheet = book.create_sheet("Results")
    sheet.append(made.table().split("\n")[0].split(","))
    sheet.append(["L4", "ResNet-50", 1, 64, "AMP", 612.5])
    sheet.append([None, "ResNet-50", 2, 64, "AMP", 1190])
    sheet.merge_cells("A2:A3")
    book.save(tmp_path / "book.xlsx")
    assert [r.id for r in detect.read(tmp_path / "book.xlsx")] == [r.id for r in read(made.table())]


def test_an_ambiguous_number_is_settled_by_the_file_or_refused(write):
    assert prices(write, "Card;Price per hour\nA;€ 1.234\nB;2,5 €\nC;\n") == [1234, 2.5, None]
    assert prices(write, "card,price\nA,$1.234\nB,2.50 USD\n") == [1.234, 2.5]
    with pytest.raises(BadInput, match=r"line 3: price '1\.234' could be 1234 or 1\.234\. Write 1234, or 1\.2340"):
        prices(write, "card;price;CUDA\n\nA;1.234;12.4\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("card,cost\nA,1\n", "no column named price"),
        ("card,price\nA,1,234\n", "line 2 has more cells"),
        ("card,price\nA,cheap\n", "line 2: price 'cheap' is not a number"),
        ('card,price\nA,1\n"B,2\nC,3\n', "line 3: a quotation mark"),
        ("card,price,Price\nA,1,2\n", "two columns"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(write, content, message):
    with pytest.raises(BadInput, match=message):
        prices(write, content)


def test_unlike_rows_differ_in_their_settings_and_repeats_do_not(read):
    def kinds(heading, *cells):
        results = read("\n".join([f"model,img/s,{heading}", *(f"vgg16,100,{cell}" for cell in cells)]))
        assert len({result.id for result in results}) == len(cells)
        return len({str(result.spec) for result in results})

    assert kinds("interconnect", "NVLink", "PCIe") == kinds("power limit", 300, 400) == 2
    assert kinds("notes", "XLA", "") == kinds("run", "tuned", "stock") == kinds("precision", "amp", "half") == 2
    assert kinds("date", "2024-01-01", "2024-01-02") == kinds("run", "run 1", "run 2") == kinds("batch", 8, 8) == 1


def test_rates_for_one_gpu_and_for_inference_are_not_mistaken(read):
    [result] = read("device,images/sec/GPU\n4x L4,100\n")
    assert (result.system["device"], result.spec["gpus"], result.metrics["total_ips"]) == ("L4", 4, 400)
    results = read("model,train_samples_per_sec,infer_samples_per_sec,train_batch_size\nvgg16,10,30,8\n")
    assert [(r.spec["phase"], r.spec["batch"], r.metrics["total_ips"]) for r in results] == [
        ("train", 8, 10),
        ("infer", None, 30),
    ]


def test_cells_without_a_figure_are_runs_without_one(read):
    results = read("model,ips\na,OOM\nb,failed\nc,n/a\nd,0\n")
    assert [result.status for result in results] == ["oom", "failed", "skipped", "skipped"]


def test_names_stay_text(read):
    results = read("device,ips\n=1+1,5\n<script>,6\n")
    assert [result.system["device"] for result in results] == ["=1+1", "<script>"]


@pytest.mark.parametrize("heading", ["Images/s (mean±std)", "img/s, mean +/- sd", "Throughput [avg]", "ips"])
@pytest.mark.parametrize("cell", ["401.5 ± 2.1", "401.5+/-2.1", "401,5 (±0,5%)", "4.015E+02"])
def test_a_mean_with_its_spread_or_an_exponent_is_a_number(read, heading, cell):
    [result] = read(f"| Arch | Runs | {heading} |\n|---|---|---|\n| resnet50 | 5 | {cell} |\n")
    assert result.ips == 401.5


def test_an_exponent_in_a_price_is_not_a_currency(write):
    found = read_prices(write("device,price_per_hour,currency\nA100,1.85E+00,EUR\nV100,€9.2E-01,EUR\n"))
    assert ([offer.price for offer in found.offers], found.currency) == ([1.85, 0.92], "EUR")


def test_a_count_is_not_the_card_of_a_price(write):
    with pytest.raises(BadInput, match="line 2: GPU '8' is a count"):
        read_prices(write("name,GPU,price_per_hour\nA100,8,14.8\n"))


def test_a_table_may_have_2000_columns(read):
    def wide(width):
        headings = [f"{'long heading ' * 6}{number}" for number in range(width - 2)]
        return ",".join([*headings, "gpus", "ips"]) + "," * 9000 + "\n" + ",".join(["8"] * width)

    assert [result.spec["gpus"] for result in read(wide(2000), "t.csv")] == [8]
    with pytest.raises(BadInput, match="line 1 is over the limit of 2,000 columns"):
        read(wide(2001), "t.csv")


def test_an_accent_is_the_same_however_it_is_encoded(read):
    first, second = read("host,ips,site\ncaf\xe9,1,N\xeemes\ncafe\u0301,1,Ni\u0302mes\n")
    assert (first.system, first.spec) == (second.system, second.spec)


def test_control_characters_do_not_reach_a_record(read):
    [result] = read("device,ips,recipe,note,status\nL\a4,1,a\x1b\x9b\u202eb,c\bd,bro\x7fken\n")
    assert (result.system["device"], result.spec["table.recipe"]) == ("L4", "ab")
    assert (result.reason, result.findings[0]["message"]) == ("The table says: broken", "The table's note: cd")


def test_a_wide_interval_does_not_flatten_a_chart():
    chart = charts.Lines("Scaling", ["L4"], "GPUs", ["efficiency (%)"])
    chart.draw(0, 0, [(1, Estimate(100)), (8, Estimate(73, 2, 3000))])
    assert 100 < chart.finish([1, 8]).axes[0].get_ylim()[1] < 150


def test_control_characters_in_a_stored_record_do_not_reach_a_page():
    name = "L\a\x1b[31m\x9b\u202e4"
    document = Document(name, name, [name], [Section("Runs", [name, Table(name, [name], [[name]])])])
    for page in (html.render(document, {}), markdown.render(document)):
        assert page.replace("\n", "").isprintable() and page.count("L4") >= 7
    assert charts.Lines(name, [name], "GPUs", ["images/s"]).figure.get_suptitle() == "L4"


def test_a_card_and_a_model_that_are_written_once_hold_for_the_rows_below(read):
    runs = read("device,model,gpus,img/s\nH100,vgg16,1,450\n,,8,3400\n,alexnet,1,900\nA100,,1,240\nn/a,,8,1800\n")
    assert [(run.system.get("device"), run.spec.get("model")) for run in runs] == [
        ("H100", "vgg16"),
        ("H100", "vgg16"),
        ("H100", "alexnet"),
        ("A100", None),
        (None, None),
    ]
