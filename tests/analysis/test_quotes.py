import pytest

from scalemark.analysis import scaling
from scalemark.analysis.compare.decision import decide
from scalemark.analysis.compare.price_list import read_prices
from scalemark.analysis.report import decision_section
from scalemark.analysis.report.document import Study
from scalemark.errors import BadInput
from support.made import result

SXM, PCIE, L40S = "NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA L40S"
SPEEDS = {SXM: {1: 5000, 4: 19_000, 8: 36_000}, L40S: {1: 1500, 4: 5000, 8: 8000}}
RUNS = [result(n, ips, device=card, host=card[7:11]) for card, by_size in SPEEDS.items() for n, ips in by_size.items()]
RENTED = "Vendor,GPU,GPUs,Price per hour\n"


@pytest.fixture
def section(tmp_path):
    def of(sheet, runs=RUNS, **choice):
        (tmp_path / "quotes.csv").write_text(sheet)
        prices, curves = read_prices(tmp_path / "quotes.csv"), scaling.curves(runs)
        points = scaling.measurements(curves)
        decision = decide(points, prices, **choice)
        return decision_section.decision(Study(runs, curves, points, prices=prices, decision=decision))

    return of


def ranked(section):
    rows = [row for row in section.csv["decision"] if row["chosen"] and row["rank"]]
    return [(row["quote"], row["gpus"], pytest.approx(row["cost_per_million"])) for row in rows]


def test_each_quote_is_ranked_at_its_own_size_and_terms(section):
    made = section(
        "Quotes, March\n\nVendor,Server,GPU,GPUs,Price,Years,Electricity,Server power (W)\n"
        "Acme,A-800,H100 SXM,8,$350400,4,0.2,10200\n"
        "AWS,big,H100 SXM,8,$25.92/hr,,,\n"
        "AWS,small,L40S,4,$0.90/GPU/hr,,,\n"
        "Bolt,B4,H100 SXM,4,$6.84/hr,,,\n"
    )
    # Acme: 10 an hour to own, and 10.2 kW at 0.20. An hour gives 129.6, 68.4 or 18 million images.
    assert ranked(made)[:2] == [("Acme", 8, 12.04 / 129.6), ("Bolt", 4, 0.1)]
    assert sorted(ranked(made)[2:], key=lambda row: row[1]) == [("AWS", 4, 0.2), ("AWS", 8, 0.2)]
    assert "Acme (8 x H100 80GB HBM3, bought) costs least" in made.findings[0]


def test_noise_does_not_hide_the_cheaper_of_two_quotes_for_the_same_card(section):
    runs = [result(8, ips, device=SXM) for ips in (34_000, 36_000, 38_000)]
    assert (
        "Bolt (8 x H100 80GB HBM3) costs least"
        in section(RENTED + "Acme,H100,8,24.2\nBolt,H100,8,24", runs).findings[0]
    )
    assert "too close to call" in section(RENTED + "Acme,H100,8,24\nBolt,H100,8,24", runs).findings[0]


def test_a_more_exact_name_does_not_hide_another_vendors_quote(section):
    assert [row[0] for row in ranked(section(RENTED + "Acme,H100,8,20\nBolt,H100 SXM,8,24"))] == ["Acme", "Bolt"]


def test_a_quote_takes_the_speed_of_its_own_machine(section):
    runs = [result(8, 20_000, device=SXM, host="acme1.example"), result(8, 40_000, device=SXM, host="bolt1")]
    made = section("quote,device,gpus,price_per_hour,host\nAcme,H100,8,18,acme1\nBolt,H100,8,28.8,bolt1", runs)
    assert ranked(made) == [("Bolt", 8, 0.2), ("Acme", 8, 0.25)]
    assert "host column" in section(RENTED + "Acme,H100,8,18\nBolt,H100,8,28.8", runs).blocks[-1]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("H100 SXM,2,1,,,,", "no usable run with gpus=2"),
        ("B200,8,1,,,,", "its card has no usable run"),
        ("H100,8,1,,,,", "name the variant"),
        ("L40S,8,1,,,,elsewhere", "host elsewhere"),
        ("L40S,8,,9000,4,0.2,", "watts"),
    ],
)
@pytest.mark.parametrize("rival", ["", "Bolt,L40S,4,9,,,,"])
def test_a_quote_that_no_run_supports_is_named_and_never_ranked(section, row, reason, rival):
    sheet = f"vendor,device,gpus,price_per_hour,purchase_price,years,electricity,host\nAcme,{row}\n{rival}"
    made = section(sheet, [*RUNS, result(8, 25_000, device=PCIE)])
    assert "Acme" not in [quote for quote, _, _ in ranked(made)]
    assert "Acme" in made.findings[-1]
    assert reason in made.findings[-1]


def test_one_size_can_be_asked_for(section):
    made = section(RENTED + "Acme,H100,8,14.4\nBolt,L40S,2,1.62", gpus=1)
    assert ranked(made) == [("Acme", 1, 0.1), ("Bolt", 1, 0.15)]
    assert "Every quote is ranked on 1 GPU" in made.blocks[-1]


def test_rows_need_names_only_if_nothing_else_tells_them_apart(section):
    assert ranked(section("device,gpus,price_per_hour\nH100,8,25.92\nH100,1,5.4")) == [(None, 8, 0.2), (None, 1, 0.3)]
    with pytest.raises(BadInput, match=r"line 3.*column named quote"):
        section(RENTED + "Acme,H100,8,24\nAcme,h100,8,20")
    with pytest.raises(BadInput, match="over 500 quotes"):
        section(RENTED + "".join(f"Vendor {number},H100,8,24\n" for number in range(501)))
    both = section("Vendor,Quote no,GPU,GPUs,Price per hour\nAcme,17,H100,8,24\nAcme,18,H100,8,20")
    assert [row[0] for row in ranked(both)] == ["Acme 18", "Acme 17"]


def test_a_quote_that_ran_only_images_is_named_as_missing_from_tokens(section):
    llama = {"model": "llama_1b", "seq_len": 2048, "image_size": None}
    made = section(RENTED + "Acme,H100,8,24\nBolt,L40S,4,1", [*RUNS, result(8, 200, device=SXM, settings=llama)])
    assert "Bolt (4 x L40S), on tokens: its card has no usable run" in made.findings[-1]
