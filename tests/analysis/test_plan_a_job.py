"""`scalemark plan`: how many GPUs, how long and how much."""

import contextlib
import io
import json
import math
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalemark.analysis import scaling, selection, tables
from scalemark.analysis.compare.prices import Offer, Ownership, Prices
from scalemark.analysis.plan import text
from scalemark.analysis.plan.caveats import caveats
from scalemark.analysis.plan.job import Job
from scalemark.analysis.plan.options import plan
from scalemark.cli import main
from scalemark.errors import BadInput
from scalemark.protocol.findings import Code
from scalemark.protocol.units import IMAGES, TOKENS
from support import browser
from support.cli import records, rows, scalemark, tiny
from support.made import result, stored

H100, A100 = "NVIDIA H100", "NVIDIA A100"
WORK = 36_000_000  # ten hours at 1,000 images/s
PRICES = Prices([Offer("H100", 4), Offer("A100", 1.5)], "USD")


def sweep(device=H100, speeds=(1000, 1900, 3600, 6400), **fields):
    return [result(2**power, ips, device=device, **fields) for power, ips in enumerate(speeds)]


def two_cards():
    return [*sweep(), *sweep(A100, (500, 950, 1800, 3200))]


def planned(runs, prices=None, **limits):
    return plan(runs, Job(IMAGES, WORK, **limits), prices)


def choice(option):
    return option and (option.device, option.gpus)


def server(quote, gpus, price, device="H100", **fields):
    return Offer(device, price, gpus, quote=quote, server_gpus=gpus, **fields)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    (folder / "prices.csv").write_text("device,price_per_hour\nH100,$4\nA100,$1.50\n")
    language = result(8, 20, settings={"model": "llama_8b", "seq_len": 4096})
    stored(folder / "mlruns", *sweep(), *sweep(A100, (500, 950, 1800)), language)
    return folder


def asked(store, *words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(["plan", f"store={store}/mlruns", "--prices", f"{store}/prices.csv", "--json", *words]) == 0
    return json.loads(output.getvalue())


def test_hours_are_the_work_over_the_speed_and_every_gpu_is_paid_for(store):
    answer = asked(store, "--images", "3.6M", "device=h100", "--epochs", "10", "gpus=1,8", "--deadline", "2h")
    figures = [(each["gpus"], each["hours"], each["cost"], each["measured"]) for each in answer["options"]]
    assert figures == [(1, 10, 40, True), (8, 1.5625, 50, True)]
    assert answer["recommended"] == answer["options"][1] and answer["recommended"]["device"] == H100


def test_tokens_count_every_token_of_a_sequence(store):
    (option,) = asked(store, "--tokens", "1.4T")["options"]
    assert option["hours"] == pytest.approx(1.4e12 / (20 * 4096) / 3600) and option["tokens_per_s"] == 81_920


@pytest.mark.parametrize(
    ("flag", "typed", "key", "value"),
    [
        ("--images", "1,281,167", "images", 1_281_167),
        ("--images", "1.28 million", "images", 1_280_000),
        ("--images", "50_000", "images", 50_000),
        ("--images", "3e8", "images", 300_000_000),
        ("--images", "300B", "images", 300 * 10**9),
        ("--deadline", "2d", "deadline_hours", 48),
        ("--deadline", "1d 12h", "deadline_hours", 36),
        ("--deadline", "2 weeks", "deadline_hours", 336),
        ("--deadline", "1:30", "deadline_hours", 1.5),
        ("--deadline", "1,000h", "deadline_hours", 1000),
        ("--budget", "$12,000", "budget", 12_000),
        ("--budget", "1.5k usd", "budget", 1500),
    ],
)
def test_figures_read_as_people_type_them(store, flag, typed, key, value):
    assert asked(store, "--images", "1", flag, typed)["job"][key] == value


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("", "--tokens"),
        ("--deadline 2d", "--images"),
        ("--images 5 --tokens 5", "both"),
        *((f"--images {typed}", typed) for typed in ("0", "nan", "1.281", "1,5M", "1e30", "$5")),
        *((f"--images 5 --deadline {typed}", typed) for typed in ("36", "0h", "2months", "2M", "1.000")),
        ("--images 5 --deadline 1.000h", "1000"),
        ("--images 5 --budget 1.200€", "1200"),
        ("--images 5 --budget 100", "--prices"),
        ("--images 5 --budget €100 --prices prices.csv", "EUR"),
        ("--images 5 model=llama_8b", "--tokens"),
        ("model=llama_8b gpu=h100 dry_run=true", "scalemark run"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(store, monkeypatch, capsys, words, named):
    monkeypatch.chdir(store)
    assert main(["plan", *words.split()]) == 2
    error = capsys.readouterr().err
    assert named in error and "Traceback" not in error


@pytest.mark.parametrize(
    ("limits", "recommended", "nearest"),
    [
        ({}, (A100, 1), None),
        ({"deadline_hours": 6}, (A100, 4), None),
        ({"deadline_hours": 3.125}, (A100, 8), None),
        ({"deadline_hours": 3}, (H100, 4), None),
        ({"deadline_hours": 1}, None, (H100, 8)),
        ({"budget": 20}, None, (A100, 1)),
        ({"deadline_hours": 3, "budget": 38}, None, (A100, 8)),
    ],
)
def test_the_cheapest_within_the_limits_is_recommended_or_else_the_nearest_is_named(limits, recommended, nearest):
    made = planned(two_cards(), PRICES, **limits)
    assert (choice(made.recommended), choice(made.nearest)) == (recommended, nearest)
    device, gpus = recommended or nearest
    assert f"{gpus} x {device.split()[1]}" in text.answer(made)[0]


def test_without_prices_the_fewest_gpu_hours_win_and_a_tie_goes_to_the_faster():
    assert choice(planned(two_cards(), deadline_hours=6).recommended) == (H100, 2)
    assert choice(planned(sweep(speeds=(1000, 2000, 4000))).recommended) == (H100, 4)  # and not the projected 8


def test_a_card_without_a_price_is_listed_but_never_held_to_be_cheap():
    prices = Prices([Offer("A100", 100)], "")
    made = planned(two_cards(), prices)
    assert [option.cost for option in made.options if option.device == H100] == [None] * 4
    assert made.recommended.device == A100 and any("H100" in note for note in caveats(made))
    assert choice(planned(two_cards(), prices, deadline_hours=2).recommended) == (H100, 8)
    assert planned(two_cards(), prices, deadline_hours=2, budget=1e9).recommended is None
    with pytest.raises(BadInput, match="H100"):
        planned(sweep(), prices, budget=5)


def test_a_range_that_straddles_the_deadline_is_not_recommended():
    runs = [result(1, ips) for ips in (950, 1000, 1050)]
    alone = planned(runs, PRICES, deadline_hours=10.2)
    assert alone.recommended is None and alone.nearest.meets == "maybe"
    made = planned([*runs, result(2, 1800)], PRICES, deadline_hours=10.2)
    assert made.recommended.gpus == 2 and "1 x H100" in text.answer(made)[1]


def test_a_projection_is_marked_and_stops_where_the_scaling_model_does():
    def counts(runs):
        return [option.gpus for option in planned(runs).options if not option.speed.measured]

    assert counts(sweep(speeds=(1000, 1900))) == counts(sweep()) == counts(sweep(speeds=(1000, 900, 3900))) == []
    nodes = [result(8 * n, 7000 * n**0.95, settings={"nodes": n}) for n in (1, 2, 4)]
    assert counts(nodes) == [64, 128]
    made = planned(sweep(speeds=(1000, 1900, 3600)), PRICES, deadline_hours=2)
    best = made.recommended
    assert (best.gpus, best.speed.measured, best.speed.global_batch) == (8, False, 2048)
    assert best.hours.value >= 10 / 7.2 and best.hours.low < best.hours.value < best.hours.high
    assert "projected" in text.answer(made)[0] and "projected" in text.table(made)[2][0]


def test_a_fixed_global_batch_is_projected_as_one():
    runs = [result(n, ips, batch=1024 // n) for n, ips in ((1, 1000), (2, 1900), (4, 3500))]
    assert [(each.gpus, each.speed.global_batch) for each in planned(runs).options][-2:] == [(4, 1024), (8, 1024)]


def test_servers_are_paid_for_whole():
    made = planned(sweep(), Prices([server("Acme", 8, 24), server("Bolt", 4, 14)], ""))
    hourly = {(option.offer.quote, option.gpus): option.hourly for option in made.options}
    # Two servers of 4 have a network between them, which the run on 8 did not.
    assert hourly == {("Acme", n): 24 for n in (1, 2, 4, 8)} | {("Bolt", n): 14 for n in (1, 2, 4)}
    assert (made.recommended.offer.quote, made.recommended.cost.value) == ("Acme", 37.5)
    only_small = planned(sweep(), Prices([server("Bolt", 4, 14)], ""))
    assert only_small.options[-1].gpus == 8 and only_small.options[-1].cost is None
    two_nodes = planned([result(8, 6000, settings={"nodes": 2})], Prices([server("Bolt", 4, 14)], ""))
    assert two_nodes.recommended.hourly == 28


def test_a_bought_server_costs_its_share_and_only_working_gpus_draw_power():
    bought = server("Dell", 8, 8 * 8760, ownership=Ownership(years=1, per_kwh=0.2, watts=500))
    made = planned(sweep(speeds=(1000, 1900)), Prices([bought, server("Acme", 8, 24)], ""))
    assert made.recommended.hourly == pytest.approx(8 + 2 * 0.1) and "Acme" in text.answer(made)[2]


@pytest.mark.parametrize(
    ("terms", "outlay"),
    [({"price": 87_600, "ownership": Ownership(years=1)}, "87,600"), ({"price": 10, "committed_hours": 730}, "7,300")],
)
def test_a_budget_must_cover_the_whole_purchase_or_commitment(terms, outlay):
    prices = Prices([server("Dell", 8, **terms), server("Acme", 8, 24)], "")
    unlimited, limited = planned(sweep(), prices), planned(sweep(), prices, budget=100)
    assert unlimited.recommended.cost.value == 15.625
    assert all(words in text.answer(unlimited)[0] for words in (outlay, "100%"))
    assert limited.recommended.offer.quote == "Acme"
    assert all(words in text.answer(limited)[-1] for words in (outlay, "Dell"))


def test_a_count_that_was_faster_on_two_nodes_is_an_option_that_pays_for_both():
    runs = [result(8, 4000), result(8, 6000, settings={"nodes": 2}), result(8, 3000, settings={"nodes": 4})]
    made = planned(runs, Prices([server("Acme", 8, 24)], ""), deadline_hours=2)
    assert [(each.speed.nodes, each.hourly) for each in made.options] == [(1, 24), (2, 48)]
    assert "on 2 nodes" in text.answer(made)[0]


def test_a_count_that_only_other_hosts_ran_says_so():
    runs = [result(8, 5000, host="a"), result(16, 9000, host="b", settings={"nodes": 2})]
    made = planned(runs, Prices([server("Acme", 8, 24, host="a")], ""))
    assert any("16 x H100" in note and "hosts" in note for note in caveats(made))


def test_counts_from_different_machines_are_not_compared_in_silence():
    runs = [result(1, 1000, host="good"), result(2, 2000, host="good")]
    assert "host=" not in text.answer(planned(runs))[0]
    assert "host=" in text.answer(planned([*runs, result(1, 600, host="bad")]))[0]


def test_the_table_puts_the_best_first_and_omits_half_empty_servers():
    made = planned(two_cards(), Prices([server("Acme", 8, 8, "A100"), server("Bolt", 8, 14)], ""))
    assert [row[:3] for row in text.table(made)[2]] == [["*", "Bolt (8 x H100)", "8"], ["", "Acme (8 x A100)", "8"]]
    assert len(text.as_json(made)["options"]) == 8


def test_a_quote_for_one_machine_gets_that_machines_speed():
    runs = [result(8, 5000, host="slow"), result(8, 8000, host="fast")]
    made = planned(runs, Prices([server("Acme", 8, 24, host="fast"), server("Bolt", 8, 20, host="slow")], ""))
    assert {option.offer.quote: option.cost.value for option in made.options} == {"Acme": 30, "Bolt": 40}


@pytest.mark.parametrize("other", [{"model": "alexnet"}, {"model": None}, {"image_size": 128}, {"num_classes": 10}])
def test_different_work_is_never_mixed(other):
    ((key, value),) = other.items()
    with pytest.raises(BadInput, match=f"\n  {key}={value or 'null'}(\n|$)"):
        planned([result(), result(ips=900, settings=other)])


def test_each_filter_that_is_offered_picks_one_model():
    runs = [result(settings={"model_args": each}) for each in (None, "depth=4", "depth=4, norm='batch'")]
    with pytest.raises(BadInput) as refusal:
        planned(runs)
    picked = [selection.select(runs, selection.parse(shlex.split(line))) for line in str(refusal.value).split("\n")[1:]]
    assert sorted(run.id for (run,) in picked) == [run.id for run in runs]


def test_runs_are_picked_by_the_words_that_started_them():
    def config(folder, digest):
        return result(settings={"model": "hf:gpt2-1M", "model.id": digest}, requested={"model": folder, "gpus": "fit"})

    runs = [config("hf:./mine", "a"), config("hf:/copy", "a"), config("hf:other", "b")]
    runs += [result(settings={"model_args": f"depth=2,width={width}"}) for width in (8, 16)]

    def picked(*terms):
        return selection.select(runs, selection.parse(terms))

    assert picked("model=hf:./mine") == picked("model=hf:mine/", "gpus=fit") == runs[:2]
    assert picked("model_args.width=8") == [runs[3]]
    with pytest.raises(BadInput, match=r"model.id=b # run as model=hf:other"):
        planned(runs[:3])
    closing = tables.scaling_text(scaling.curves(runs[:3]))
    assert "hf:./mine" in closing and "hf:other" in closing and "model.id" not in closing


def test_epochs_alone_are_of_the_dataset_that_was_read():
    flowers = result(ips=60, settings={"data": "dali"}, dataset={"kind": "real", "count": 600})
    assert plan([flowers], Job(IMAGES, 0, epochs=360)).recommended.hours.value == 1
    with pytest.raises(BadInput, match="--images"):
        plan([result()], Job(IMAGES, 0, epochs=360))


def test_quotes_that_share_one_noisy_speed_say_so():
    runs = [result(1, ips, host="vm") for ips in (1247, 3488)]
    printed = text.as_text(planned(runs, Prices([server("Acme", 1, 3), server("Bolt", 1, 2)], "")))
    assert "H100 from vm" in printed and "(noisy)" in printed


def test_an_imported_figure_that_omits_a_setting_is_not_other_work():
    runs = [result(n, 900 * n, source="imported", settings={"image_size": size}) for n, size in ((1, 224), (2, None))]
    assert [option.gpus for option in planned(runs).options] == [1, 2]


def test_different_sequence_lengths_are_never_mixed():
    runs = [result(settings={"model": "llama_1b", "seq_len": length}) for length in (2048, 8192)]
    with pytest.raises(BadInput, match="seq_len=8192"):
        plan(runs, Job(TOKENS, 1e9))


def test_each_count_takes_its_fastest_settings_and_names_them():
    runs = [result(1, 900, batch=64), result(1, 1000), result(2, 1500), result(2, 2500, settings={"parallel": "fsdp"})]
    made = planned(runs)
    assert [(each.speed.rate.value, each.speed.global_batch) for each in made.options] == [(1000, 256), (2500, 512)]
    assert "fsdp" in text.answer(made)[0]


def test_several_machines_give_their_median_and_a_range_that_holds_them_all():
    (option,) = planned([result(1, ips, host=str(ips)) for ips in (800, 1000, 1250)]).options
    assert (option.hours.value, option.hours.low, option.hours.high) == (10, 8, 12.5)


@pytest.mark.parametrize(
    "flattering",
    [
        {"settings": {"phase": "infer"}},
        {"settings": {"exchange": False}},
        {"settings": {"steps": 2}},
        {"settings": {"gpu": "cpu"}, "device": "Some CPU"},
        {"findings": [Code.NON_FINITE_LOSS.finding()]},
        {"findings": [Code.NO_UPDATE.finding()]},
        {"findings": [Code.GPU_SHARED.finding()]},
        {"source": "imported"},
        {"role": {"rung": "alone"}},
    ],
)
def test_runs_that_do_not_show_the_jobs_speed_are_left_out(flattering):
    made = planned([result(1, 1000), result(2, 9000, **flattering)])
    assert [option.hours.value for option in made.options] == [10]


def test_disturbed_runs_are_named_and_plan_nothing():
    throttled = result(device=A100, findings=[Code.THROTTLED.finding()])
    assert any("A100" in note and "throttled" in note for note in caveats(planned([result(), throttled])))
    with pytest.raises(BadInput, match="throttled"):
        planned([throttled])


def test_the_recommendation_carries_its_runs_warnings():
    assert Code.SHORT_WINDOW.wording in text.answer(planned([result(settings={"steps": 2})]))[0]
    assert "imported" in text.answer(planned([result(source="imported")]))[0]
    assert "GPU" not in text.answer(planned([result(device="CPU (Zen)", settings={"gpu": "cpu"})]))[0]


@settings(max_examples=15)
@given(st.lists(st.floats(100, 1e4), min_size=1, max_size=4), st.floats(0.5, 100), st.floats(5, 500))
def test_nothing_within_the_limits_is_cheaper_than_the_recommendation(speeds, deadline, budget):
    made = planned(sweep(speeds=speeds), PRICES, deadline_hours=deadline, budget=budget)
    bills = [(WORK / ips / 3600, WORK / ips / 3600 * 4 * 2**power) for power, ips in enumerate(speeds)]
    least = min((cost for hours, cost in bills if hours <= deadline and cost <= budget), default=math.inf)
    if best := made.recommended:
        assert best.hours.value <= deadline * 1.001 and best.cost.value <= min(budget, least) * 1.001
    else:
        assert least == math.inf and made.nearest
    assert text.as_text(made)


@pytest.fixture
def page():
    yield from browser.pages()


@pytest.mark.integration
def test_the_report_draws_the_same_plan_and_fits_a_phone(store, tmp_path, page):
    job = ["--images", "36M", "--deadline", "6h", "--budget", "45"]
    assert main(["report", f"store={store}/mlruns", f"--prices={store}/prices.csv", f"--out={tmp_path}", *job]) == 0
    listed, answer = rows(tmp_path / "plan.csv"), asked(store, *job)
    assert [float(row["cost"]) for row in listed] == [option["cost"] for option in answer["options"]]
    assert [(row["device"], row["gpus"]) for row in listed if row["recommended"] == "True"] == [(A100, "4")]
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "index.html").as_uri())
    assert "4 x A100" in page.inner_text("#findings") and page.locator("#plan img").is_visible()
    assert page.evaluate(browser.CUT_OFF) == []


@pytest.mark.integration
def test_the_planned_hours_agree_with_running_the_job(tmp_path):
    """The job is three times as long as the run that it is planned from."""
    both = tiny(tmp_path, "model=support.paced:brisk", "gpus=2", "batch=4", "steps=6,18")
    assert scalemark(*both, cwd=Path(__file__).parents[1]).returncode == 0
    done = scalemark("plan", f"store={tmp_path}", "steps=6", "--images", "48", "--epochs", "3", "--json")
    seconds = 3600 * json.loads(done.stdout)["recommended"]["hours"]
    (job,) = (run["metrics"] for run in records(tmp_path) if run["metrics"]["images"] == 3 * 48)
    assert seconds == pytest.approx(job["seconds"], rel=0.2) and seconds > 18 * 0.1  # what its steps sleep
