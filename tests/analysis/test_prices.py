import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalemark.analysis import scaling
from scalemark.analysis.compare.decision import decide
from scalemark.analysis.compare.price_list import read_prices
from scalemark.analysis.compare.prices import Offer, Ownership, Prices
from scalemark.analysis.report import decision_section
from scalemark.analysis.report.document import Study
from scalemark.errors import BadInput
from support.made import result
from support.savings import savings

BOUGHT = "device,purchase_price,lifetime_years,utilisation,electricity_per_kwh,watts\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "p.csv").write_text(text, encoding)
    return read_prices(tmp_path / "p.csv")


def per_hour(prices: Prices, device: str, watts: float | None) -> float | None:
    return min(filter(None, (offer.per_gpu_hour(watts) for offer in prices.offers_for(device))), default=None)


def test_a_price_list_as_a_spreadsheet_saves_it(tmp_path):
    prices = read(tmp_path, "Quote\n\nGPU;Price per hour\nH100;3,50 €\nh100 PCIe;2,25 €\nA10;1 €\n", "utf-16")
    devices = ["NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA A100-SXM4-40GB"]
    assert [per_hour(prices, device, None) for device in devices] == [3.5, 2.25, None]
    assert prices.currency == "EUR"


@pytest.mark.parametrize(
    "text",
    [
        BOUGHT + "H100,35040,4,0.5,0.2,500",
        BOUGHT + 'H100,"$35,040",4,50%,$0.20,500',
        "Card,Purchase price (USD),Years,Utilisation rate,Electricity rate,TDP (watts)\nH100,35040,4,50%,0.2,500",
        "Card;Price;Months;Utilization (%);Electricity (€/kWh);Power (W)\nH100;35.040 €;48;50;0,20;500",
    ],
)
def test_a_purchase_is_spread_over_its_busy_hours(tmp_path, text):
    # Half of four years is 17,520 hours, so 2 an hour, and half a kilowatt adds 0.10.
    assert per_hour(read(tmp_path, text), "NVIDIA H100", 900) == pytest.approx(2.1)


def test_electricity_uses_the_measured_power_and_is_never_left_out_silently(tmp_path):
    prices = read(tmp_path, BOUGHT + "H100,8760,1,,0.2,\nA100,8760,1,,0,")
    assert per_hour(prices, "H100", 250) == pytest.approx(1.05)
    assert (per_hour(prices, "H100", None), per_hour(prices, "A100", None)) == (None, 1)


def test_renting_and_buying_can_share_a_list(tmp_path):
    prices = read(tmp_path, "device,price_per_hour,purchase_price,years\nH100,3,30000,3\nA100,,8760,2")
    assert (per_hour(prices, "H100", None), per_hour(prices, "A100", None)) == (3, 0.5)


@given(st.floats(100, 1e6), st.floats(0.5, 10), st.floats(0.05, 1))
def test_the_hours_of_a_life_add_up_to_the_purchase_price(price, years, utilisation):
    hourly = Offer("H100", price, ownership=Ownership(years, utilisation)).per_gpu_hour(700)
    assert hourly * years * 365 * 24 * utilisation == pytest.approx(price)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("device,price\nH100,30000", "lifetime_years"),
        ("device,price_per_hour\nH100,$3\nA100,2 €", "one currency"),
        ("device,price_per_hour\nH100,0", "above 0"),
        ("device,Price (USD/hr)\nH100,3 €", "one currency"),
        ("device,USD/hr\nH100,3\n\ndevice,EUR/hr\nA100,2", "one currency"),
        ("device,price_per_hour\nH100,$2000 / quarter", "not a number"),
        ("device,Hourly,Monthly\nH100,3,180", "does not agree"),
        ("device,Hourly,Monthly\nH100,3,17520", "does not agree"),
        ("device,Annual\nH100,1.99", "write /hr"),
        ("device,Year\nH100,2022", "no prices"),
        ("vendor,device,price,years,Annual cost\nAcme,H100,30000,4,2000", "running cost"),
        ("device,price per node hour\nH100,24", "number of GPUs"),
        ("device,price_per_hour\nH100,24/node", "number of GPUs"),
        ("device,gpus,price_per_gpu_hour\nH100,8,24/node", "both for a GPU and for a node"),
        ("device,gpus,price_per_hour\n8x H100,4,24", "does not agree"),
        ("device,gpus,price_per_hour,price_per_gpu_hour\nH100,8,24,2", "does not agree"),
        ("device,gpus,price_per_hour\nH100,,24\nA100,8,12", "line 2 has no gpus"),
        ("device,gpus,price_per_hour\nH100,0,24", "not a count"),
        ("device,gpus,price_per_hour\nH100,8,24\nH100,8,32", "second price"),
        ("device,Qty,price_per_hour\nH100,8,24", "left out of the cost"),
        ("device,gpus,nodes,price_per_hour\nH100,8,2,48", "left out of the cost"),
        ("device,gpus,nodes,price_per_hour\nH100,8,8,192", "left out of the cost"),
        ("instance,device,price_per_hour\n8x H100 SXM,H100,24", "left out of the cost"),
        ("device,price_per_hour,discount\nH100,3,30%", "left out of the cost"),
        ("GPUs per node,8\n\ndevice,price_per_hour\nH100,24", "line 1 is outside the table"),
        ("device,gpus,unit price,years\nH100,8,30000,4", "1 GPU or 8"),
        ("device,price_per_hour,purchase_price\nH100,3,\nA100,,9000", "no lifetime"),
        ("device,price,years,months\nH100,30000,4,6", "does not agree"),
        ("device,price,years,Electricity (¢/kWh)\nH100,30000,4,20", "cents"),
        (BOUGHT + "8x H100,240000,4,,0.2,5600", "whole server"),
        (BOUGHT + "H100,30000,4,50%,0.2,700\nA100,25000,4,,,", "line 3 has no utilisation"),
        (BOUGHT + "H100,30000,4,50%,0.2,700\nA100,25000,4,50%,,", "line 3 has no electricity"),
        ("device,purchase_price,years,gpu_utilisation\nH100,30000,4,50%", "left out of the cost"),
        (BOUGHT + "H100,$30000,3,,20,700", "Write it as 0.2"),
        (BOUGHT + "H100,30000,,,,", "no lifetime"),
        (BOUGHT + "H100,30000,36,,,", "Give years"),
        (BOUGHT + "H100,3.2,3,,,", "price_per_hour"),
        (BOUGHT + "H100,30000,3,120%,,", "percentage"),
        (BOUGHT + "H100,30000,3,,0.2,0.7", "watts of one GPU"),
        (BOUGHT + "H100,$30000,3,,0.2 €,700", "one currency"),
    ],
)
def test_a_price_list_that_could_mislead_is_refused(tmp_path, text, words):
    with pytest.raises(BadInput, match=words):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "instance,device,AcceleratorCount,price_per_hour\nbig,H100,8,24.00\nsmall,L40S,1,1.50",
        "device,gpus,price_per_gpu_hour\nH100,8,3.00\nL40S,4,1.50",
        "device,price_per_hour\nH100,$3.00 / hr\nL40S,$1.50 / hr",
        "device,price_per_hour\n8x H100,24\n1x H100,3\nL40S x4,6",
        "GPU,GPUs per node,Price\nH100,8x,$3/GPU/hr\nL40S,4 GPUs,$6 per hour",
        "GPU,GPU count,vCPU count,$/hr,$/GPU/hr\nH100,8,208,24,3\nL40S,4,48,6,1.5",
        "device,price_per_hour\n1x H100,3.00E+00\n\nprice,years,gpus,device\n52560,1,4,L40S",
        "GPU,Server price,Years,GPUs\nH100,210240,1 year,8\nL40S,13140,1 year,1",
    ],
)
def test_a_price_is_divided_by_its_count_unless_it_is_for_each_gpu(tmp_path, text):
    prices = read(tmp_path, text)
    assert [per_hour(prices, card, None) for card in ("NVIDIA H100 PCIe", "NVIDIA L40S")] == pytest.approx([3, 1.5])


def test_the_first_page_says_what_was_divided_and_what_was_not_used(tmp_path):
    prices = read(tmp_path, ",region,device,gpus,price_per_hour,spot\n0,east,H100,8,24,9\n1,east,L40S,1,1.5,")
    runs = [result(8, 34000, device="H100", host="a"), result(8, 11000, device="L40S", host="b")]
    decision = decide(scaling.measurements(scaling.curves(runs)), prices)
    section = decision_section.decision(Study(runs, prices=prices, decision=decision))
    assert decision.chosen.cards[0].device == "H100"
    assert all(words in section.blocks[-1] for words in ("24 / 8 = 3.00", "region", "spot (for H100)", "no heading"))


@settings(max_examples=40)
@given(
    rows=st.lists(st.tuples(st.integers(170, 9000), st.sampled_from([1, 2, 4, 8, 72])), min_size=3, max_size=3),
    count=st.sampled_from(["gpus", "AcceleratorCount", "GPUs per node", "# GPUs", "in the name"]),
    heading=st.sampled_from(["price_per_hour", "Price ($/hr)", "USD per node-hour", "Price/GPU/hr", "Price"]),
    bought=st.booleans(),
    cell=st.sampled_from(["{}", "${}", "{} USD"]),
    saving=savings,
)
def test_a_price_list_reads_back_however_it_is_saved(tmp_path_factory, rows, count, heading, bought, cell, saving):
    cards, per_gpu = ["H100", "A100", "L40S"], "GPU" in heading
    if bought:  # over one year, half of it idle
        heading = "Purchase price per GPU" if per_gpu else "Purchase price"
    table = [["Device", count, heading, "Years", "Utilisation"]]
    for card, (cents, gpus) in zip(cards, rows, strict=True):
        price = cents / 100 * (1 if per_gpu else gpus) * (4380 if bought else 1)
        written = cell.format(saving.number(price)) + (" / hr" if heading == "Price" else "")
        table.append(
            [
                f"{gpus}x {card}" if " name" in count else card,
                gpus,
                price if written == saving.number(price) else written,
                1,
                "50%",
            ]
        )
    table = [[value for column, value in enumerate(row) if column != 1 or " name" not in count] for row in table]
    prices = read_prices(saving.write(tmp_path_factory.getbasetemp(), table))
    assert [per_hour(prices, card, None) for card in cards] == pytest.approx([cents / 100 for cents, _ in rows])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Prices per GPU\n\ndevice,gpus,price_per_hour\nH100,8,3.2", "in its heading"),
        ("device,gpus,price_per_hour,notes\nH100,8,3.2,per GPU", "in its heading"),
        ("device,gpus,price_per_hour,billing\nH100,8,3.2,GPU-hour", "per GPU"),
        ("device,gpus,price_per_hour,notes\nH100,8,3.2,each", "per GPU"),
        ("vendor,device,gpus,price_per_hour\nAcme,H100,8,2.99\nBolt,H100 SXM,8,20", "line 2.*all 8"),
        ("vendor,device,gpus,price,years\nAcme,H100,8,250000,4\nBolt,H100,4,30000,4", "line 3.*all 4"),
        ("device,price_per_hour,notes\nH100,2,in GBP\nA100,$1,", "one currency"),
        ("Prices for 2027, in euros\n\ndevice,price_per_hour\nH100,$2", "one currency"),
        ("Prices per 8-GPU node\n\ndevice,price_per_hour\nH100,24", "column named gpus"),
        ("device,price_per_hour\nH100,24\n\nAll prices are per node", "column named gpus"),
        ("device,price_per_hour,region\nH100,24,east\nAll prices are per node,, before tax", "column named gpus"),
        ("Instance,GPU,Price per hour\np5.48xlarge,H100,55.04", "column named gpus"),
        ("device,price_per_hour,notes\nH100,24,per 8-GPU node", "column named gpus"),
        ("Description,device,price,years\nSYS-821GE with 8x H100 SXM,H100,300000,5", "column named gpus"),
        ("device,price,years\nDGX H100,300000,5", "column named gpus"),
        ("USD in thousands\n\ndevice,gpus,price,years\nH100,1,300,5", "in full"),
        ("device,gpus,price,years,Annual support\nH100,8,300000,5,30000", "left out of the cost"),
        ("device,gpus,price,years,Switches\nH100,8,300000,5,$9000", "left out of the cost"),
        ("device,price_per_hour\nH100,$2300 for three months", "Convert it"),
        ("AcceleratorName,AcceleratorCount,Price\nH100,8,98.32", "Name it price_per_hour"),
    ],
)
def test_text_that_may_change_a_price_is_refused(tmp_path, text, words):
    with pytest.raises(BadInput, match=words):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "Prices per GPU\n\ndevice,gpus,price per GPU hour\nH100,8,3",
        "Prices per 8-GPU node\n\nInstance,device,gpus,price_per_hour\np5,H100,8,24",
        "Prices per GPU\n\ndevice,price_per_hour,Support\nH100,3,24x7",
        "device,gpus,price_per_hour,notes\nH100,8,24,80 GB per GPU",
        "vendor,device,gpus,price_per_hour\nAcme,H100,8,24/node\nBolt,H100,8,98",
        "vendor,region,device,price_per_hour,notes\nEuro Cloud,EUR,H100,$3,about €2.80",
        "GPU,GPU Count,VRAM (GB),price_per_hour\nNVIDIA HGX H100,8,80,24",
        *(
            f"device,price_per_hour\n{name},24"
            for name in ("H100:8", "H100 (x8)", "H100 (8 GPUs)", "HGX H100 8-GPU", "8X H100 (NVlink)")
        ),
    ],
)
def test_a_list_that_says_what_its_price_covers_is_read(tmp_path, text):
    assert per_hour(read(tmp_path, text), "NVIDIA H100 80GB HBM3", None) == 3


def test_a_price_goes_only_to_the_variant_that_its_columns_name(tmp_path):
    rows = "H100,80 GB,PCIe,2\nA100,40 GB,SXM,1\n8x A100,640 GB,SXM,12"
    prices = read(tmp_path, f"GPU,VRAM,Form factor,price_per_hour\n{rows}")
    cards = ["H100 PCIe", "H100 80GB HBM3", "A100-SXM4-40GB", "A100-SXM4-80GB", "A100-PCIE-40GB"]
    assert [per_hour(prices, f"NVIDIA {card}", None) for card in cards] == [2, None, 1, 1.5, None]


def test_a_card_is_ranked_by_its_runs_on_one_node():
    runs = [result(8, 34000, device="H100", host="a"), result(8, 20000, device="H100", host="b")]
    runs[1].spec["nodes"] = 2
    assert decide(scaling.measurements(scaling.curves(runs)), None).chosen.cards[0].total_ips == 34000


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ('device,price\nH100,"$2,190 / mo"', 730),
        ("device,price_per_hour\nH100,2190 per month", 730),
        ('GPU,GPUs,Price (Monthly)\nH100,8,"17,520"', 730),
        ("GPU;GPUs;€/GPU/month\nH100;8;2.190", 730),
        ("device,$/month,Year\nH100,2190,2022", 730),
        ("device,Daily rate\nH100,72", 24),
        ("device,price\nH100,$504/week", 168),
        ("device,price_per_year\nH100,26280", 8760),
        ("device,Annual\nH100,$3/hr", 8760),
        ("device,price\nH100,$0.05 / minute", 0),
        ("device,price\nH100,$0.000833333 / sec", 0),
        ("device,Hourly,Monthly\nH100,3,2160", 0),
        ("| GPU | Price |\n|---|---|\n| **H100** | **$3.00/hr** |", 0),
        ("device,price_per_hour\nH100,**$3.00**/hr", 0),
        ("device,price\nH100,`$3.00/hr`", 0),
    ],
)
def test_a_rent_for_any_period_is_costed_by_the_hour_and_commits_to_that_period(tmp_path, text, term):
    [offer] = read(tmp_path, text).offers
    assert (offer.per_gpu_hour(None), offer.committed_hours) == (pytest.approx(3), term)
