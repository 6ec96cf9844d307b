import openpyxl
import pytest

from scalemark.analysis import history, scaling
from scalemark.analysis.compare import accounting
from scalemark.analysis.compare.decision import decide
from scalemark.analysis.compare.price_list import read_prices
from scalemark.analysis.plan import text
from scalemark.analysis.plan.caveats import caveats
from scalemark.analysis.plan.job import Job
from scalemark.analysis.plan.options import plan
from scalemark.analysis.report import decision_section
from scalemark.analysis.report.document import Study
from scalemark.errors import BadInput
from scalemark.protocol.findings import Code
from scalemark.protocol.units import IMAGES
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


def vendors(*machines):
    """For each (host, images/s), a sweep on cards of its own, a day after the one before."""
    return [
        result(
            8,
            ips,
            device=SXM,
            host=host,
            sweep=f"day-{day}",
            started=f"2026-01-0{day}T09:00:00Z",
            system={"uuids": [f"GPU-{day}"], "nodes": [{"gpus": [{"uuid": f"GPU-{day}"}]}]},
        )
        for day, (host, ips) in enumerate(machines, 1)
    ]


@pytest.mark.parametrize(
    ("hosts", "typed", "named"),
    [(("a1", "b1"), "", ("a1", "b1")), (("ubuntu", "ubuntu"), "ubuntu", ("day-1", "day-2"))],
)
def test_a_quote_never_borrows_the_speed_of_a_faster_machine(section, tmp_path, hosts, typed, named):
    runs = history.current([*vendors((hosts[0], 40_000), (hosts[1], 20_000)), result(4, 5000, device=L40S)])
    sheet = "vendor,device,gpus,price_per_hour,host\nAcme,H100,8,28.8,{}\nBolt,H100,8,18,{}\nCirrus,L40S,4,5.4,"
    made, answer = section(sheet.format(typed, typed), runs), text.answer(planned(tmp_path / "quotes.csv", runs))
    assert ranked(made) == [("Cirrus", 4, 0.3)] and "Cirrus" in answer[0]
    assert answer[-1] == made.findings[-1] and all(word in answer[-1] for word in ("Acme", "Bolt", "20,000", *named))
    assert ranked(section(sheet.format(*named), runs))[:2] == [("Acme", 8, 0.2), ("Bolt", 8, 0.25)]
    assert planned(tmp_path / "quotes.csv", runs).recommended.offer.quote == "Acme"


@pytest.mark.parametrize("speeds", [(41_200, 38_800), (*[41_200] * 5, *[38_800] * 4, 20_000)])
def test_an_ordinary_fleet_prices_every_quote_and_decides_no_gap_smaller_than_its_own(section, tmp_path, speeds):
    runs = [result(8, ips, device=SXM, host=f"n{number}") for number, ips in enumerate(speeds)]
    assert "too close to call" in section(RENTED + "Acme,H100,8,18.5\nBolt,H100,8,18", runs).findings[0]
    assert "month) costs least" in section("Vendor,GPU,GPUs,Hourly,Monthly\nAcme,H100,8,20,14000", runs).findings[0]
    made = section(RENTED + "Acme,H100,8,28.8\nBolt,H100,8,18", runs)
    assert ranked(made) == [("Bolt", 8, 0.125), ("Acme", 8, 0.2)] and "costs least" in made.findings[0]
    answer = text.answer(planned(tmp_path / "quotes.csv", runs))
    assert "Bolt" in answer[0] and "6% apart" in answer[1]


def test_machines_that_agree_share_their_speed(section):
    made = section(RENTED + "Acme,H100,8,28.8\nBolt,H100,8,18", vendors(("a1", 40_500), ("b1", 39_500)))
    assert ranked(made) == [("Bolt", 8, 0.125), ("Acme", 8, 0.2)] and "host column" in made.blocks[-1]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("H100 SXM,2,4,,,,", "no usable run with gpus=2"),
        ("B200,8,9,,,,", "its card has no usable run"),
        ("H100,8,9,,,,", "name the variant"),
        ("L40S,8,9,,,,elsewhere", "host elsewhere"),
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


def test_a_quote_that_is_more_exact_than_an_imported_table_says_so(section):
    made = section(RENTED + "Acme,H100 SXM,8,24\nBolt,A100,8,12", [result(8, 36_000, device="H100")])
    assert "Acme (8 x H100 SXM): the runs name their card only as the H100" in made.findings[-1]
    assert "Bolt (8 x A100): its card has no usable run" in made.findings[-1]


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


def planned(path, runs=RUNS):
    return plan(runs, Job(IMAGES, 1e9), read_prices(path))


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("Acme,H100 SXM,8,,,11000,", "11000 under Quarterly"),
        ("Acme,H100 SXM,8,,,,", "no price"),
        ("Acme,H100 SXM,8,POA,,,", "POA"),
        ("Total,H100 SXM,8,14,,,", "a total"),
        ("Acme,H100 SXM,8,14,h1OO,,", "host h1OO"),
        ("Acme,H100 80GB,8,14,,,", "name the variant"),
        ("Acme,H100 SXM5 700W,8,14,,,", "not understood"),
        ("Acme,A100,8,4,,,PCIe", "says PCIe"),
        ("Acme,A100,8,4,,,gpu_8x_a100_40gb", "says 40GB"),
        ("Acme,A100,8,4,,,40 GB cards", "says 40GB"),
        ("Acme,A100,8,4,,,8x A100 80GB PCI-E", "says 80GB and PCIe"),
        ("Acme,A100,8,4,,,PCIe Gen4 x16", "says PCIe"),
        ("Acme PCIe box,A100,8,4,,,", "says PCIe"),
    ],
)
def test_the_report_and_the_plan_name_a_row_that_has_no_cost(section, tmp_path, row, reason):
    runs = [*RUNS, result(8, 25_000, device=PCIE), result(8, 18_000, device="NVIDIA A100-SXM4-80GB")]
    made = section(f"vendor,device,gpus,price_per_hour,host,Quarterly,link\n{row}\nBolt,H100 SXM,8,24,,,", runs)
    answer = text.answer(planned(tmp_path / "quotes.csv", runs))
    assert [quote for quote, _, _ in ranked(made)] == ["Bolt"] and "Bolt" in answer[0]
    assert answer[-1] == made.findings[-1] and row.split(",")[0] in answer[-1] and reason in answer[-1]
    assert "could be compared" in made.findings[0] and "leaving out 1 quote" in answer[0]


def test_a_sum_or_a_footnote_is_no_quote(section):
    made = section(RENTED + "NA,H100,8,20\nBolt,H100,8,24\nTotal,,16,44\nValid for 30 days,ask us,,")
    assert [row[0] for row in ranked(made)] == ["NA", "Bolt"] and "could not" not in " ".join(made.findings)


def test_a_hidden_row_is_named_and_never_wins(tmp_path):
    book = openpyxl.Workbook()
    for row in (RENTED.strip().split(","), ["Old", "H100", 8, 10], ["Bolt", "H100", 8, 24]):
        book.active.append(row)
    book.active.row_dimensions[2].hidden = True
    book.save(tmp_path / "quotes.xlsx")
    made = planned(tmp_path / "quotes.xlsx")
    assert made.recommended.offer.quote == "Bolt" and "Old (H100): it is hidden" in text.answer(made)[-1]


def test_a_variant_is_found_though_its_driver_leaves_out_the_memory(section):
    made = section(RENTED + "Acme,H100 PCIe 80GB,8,18", [*RUNS, result(8, 25_000, device=PCIE)])
    assert ranked(made) == [("Acme", 8, 0.2)]


def test_long_names_stay_whole(section, tmp_path):
    name = "Dell Technologies PowerEdge XE9680 quote 3000178 rev"
    assert f"{name} B" in section(RENTED + f"{name} A,H100,8,24\n{name} B,H100,8,20").findings[0]
    assert f"{name} B" in text.answer(planned(tmp_path / "quotes.csv"))[0]


def test_a_quote_to_rent_or_buy_is_costed_both_ways(section, tmp_path):
    made = section("vendor,device,gpus,price_per_hour,purchase_price,years,rack\nAcme,H100,8,25.92,113529.6,1,A")
    assert ranked(made) == [("Acme", 8, 0.1), ("Acme", 8, 0.2)]
    assert "not used: rack." in " ".join(caveats(planned(tmp_path / "quotes.csv")))


@pytest.mark.parametrize(
    ("heading", "cell", "hours"),
    [
        ("commitment", "3 years", 26_280),
        ("Term (months)", "12", 8760),
        ("notes", "1-yr reserved", 8760),
        ("billing", "annual prepaid", 8760),
        ("notes", "minimum 12 months", 8760),
        ("notes", "no commitment; 1-year reserved also available", 0),
        ("commitment", "none or 1 year", 0),
        ("commitment", "0.5 years", 4380),
        ("commitment", "none", 0),
        ("Payment term", "30 days", 0),
    ],
)
def test_a_commitment_is_read(tmp_path, heading, cell, hours):
    (tmp_path / "quotes.csv").write_text(f"device,price_per_hour,{heading}\nH100,2,{cell}")
    assert read_prices(tmp_path / "quotes.csv").offers[0].committed_hours == hours


@pytest.mark.parametrize(
    "note",
    ["30 TB PCIe Gen5 NVMe", "8x ConnectX-7 PCIe NICs", "8 GPUs; PCIe SSD", "minimum 4 nodes", "plus $2500 setup"],
)
def test_free_text_is_shown_beside_the_winner_and_does_not_change_its_rank(section, note):
    made = section(f"vendor,device,gpus,price_per_hour,notes\nAcme,H100,8,20,{note}\nBolt,H100,8,24,other")
    (shown,) = [finding for finding in made.findings if finding.startswith("Check")]
    assert ranked(made)[0][0] == "Acme" and "2.50 an hour for one GPU (20 / 8)" in shown and f'notes: "{note}"' in shown


@pytest.mark.parametrize(
    "rows", ["A,H100,8,2.99\nB,A100,8,6.4", "A,H100,8,2.99\nB,H100,8,2.79\nC,H100,8,16", "A,L40S,8,1.1\nB,L40S,8,8"]
)
def test_a_price_that_can_only_be_for_one_gpu_is_refused_until_it_says(section, rows):
    with pytest.raises(BadInput, match=r"line 2.*for one GPU or all 8"):
        section(RENTED + rows)
    assert ranked(section(RENTED.replace("Price per hour", "Price per node hour") + rows))


def test_a_cheap_cloud_wins_beside_two_dear_ones_under_nvidias_name_for_the_card(section):
    made = section(RENTED + "A,NVIDIA H100 Tensor Core GPU,8,17.5\nB,H100,8,98.32\nC,H100,8,88.49")
    assert [row[0] for row in ranked(made)] == ["A", "C", "B"]


def test_one_vendors_prices_for_one_server_are_named_by_what_differs(section):
    sheet = "vendor,device,gpus,price_per_hour,commitment,region,os\n"
    made = section(sheet + "A,H100,8,24,on-demand,us,linux\nA,H100,8,18,1 year,us,linux\nA,H100,8,20,1 year,eu,linux")
    assert [row[0] for row in ranked(made)] == ["A, 1 year, us", "A, 1 year, eu", "A, on-demand, us"]
    assert "not used: os, region." in made.blocks[-1]


def test_a_winner_with_a_shared_speed_names_the_machine_that_was_left_out(tmp_path):
    (tmp_path / "quotes.csv").write_text(RENTED + "Acme,H100,8,18")
    prices, healthy = read_prices(tmp_path / "quotes.csv"), [result(8, 36_000, device=SXM, host="bolt")]
    throttled = [result(device=SXM, host=host, findings=[Code.THROTTLED.finding()]) for host in ("acme", "bolt")]
    assert "from bolt, and not from acme, where" in accounting.to_check(prices, prices.offers[0], healthy, throttled)[0]
    assert "not from" not in accounting.to_check(prices, prices.offers[0], healthy, throttled[1:])[0]


def test_a_monthly_quote_is_ranked_beside_an_hourly_one_and_shows_its_division(section):
    made = section("vendor,device,gpus,price_per_hour,Monthly\nAcme,H100,8,,9460.8\nBolt,H100,8,25.92,")
    assert ranked(made) == [("Acme", 8, 0.1), ("Bolt", 8, 0.2)]
    assert "1.62 an hour for one GPU (9,460.8 / 730 h / 8)" in " ".join(made.findings)


@pytest.mark.parametrize(
    ("title", "note", "footnote"),
    [("", "", "All but Bolt add a fee"), ("Acme sells 4 nodes at a time", "", ""), ("", "25% off if prepaid", "")],
)
def test_terms_outside_the_winning_row_are_shown_beside_the_answer(section, tmp_path, title, note, footnote):
    rows = f"vendor,device,gpus,price_per_hour,notes\nAcme,H100,8,20,\nBolt,H100,8,22,{note}"
    made = section(f"March quotes\n{title}\n{rows}\n{footnote}")
    for answer in (made.findings, text.answer(planned(tmp_path / "quotes.csv"))):
        assert title + note + footnote in " ".join(answer) and "March" not in " ".join(answer)


@pytest.mark.parametrize(("budget", "meets"), [(20_000, "no"), (29_300, "yes")])
def test_a_budget_must_cover_whole_months(tmp_path, budget, meets):
    (tmp_path / "quotes.csv").write_text("vendor,device,gpus,Monthly\nAcme,H100,8,14600")
    job = Job(IMAGES, 36_000 * 3600 * 800, budget=budget)  # 800 hours
    [option] = plan([result(8, 36_000, device=SXM)], job, read_prices(tmp_path / "quotes.csv")).options
    assert (option.cost.value, option.outlay, option.meets) == (pytest.approx(29_200), 29_200, meets)


@pytest.mark.parametrize("monthly", ["14600", "$20/hr"])
def test_a_cloud_that_rents_for_less_by_the_month_is_costed_both_ways(section, tmp_path, monthly):
    made = section(f"GPU,GPUs,Hourly,Monthly\nH100,8,25.92,{monthly}")
    assert ranked(made) == [(None, 8, 20 / 129.6), (None, 8, 0.2)] and "by the month" in made.findings[0]
    for hours, cost in ((10, 259.2), (700, 14_600), (800, 20_736), (1400, 29_200)):
        job = plan(RUNS, Job(IMAGES, 36_000 * 3600 * hours), read_prices(tmp_path / "quotes.csv"))
        assert job.recommended.cost.value == pytest.approx(cost) and not job.recommended.is_share
