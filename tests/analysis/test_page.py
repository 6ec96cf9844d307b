"""The report's page: what it says once, what it doubts, and how it lies in a browser."""

import pytest

from scalemark.analysis import labels, scaling, tables
from scalemark.analysis.report import command, contrast_sections, html, markdown, remarks, source_section
from scalemark.analysis.report.document import Document, Section, Study, Table
from scalemark.protocol.findings import Code
from support import browser, fleet, made_probes
from support.made import result, stored

LONG_NAME = "NVIDIA RTX PRO 6000 Blackwell Server Edition"


def study_of(runs):
    curves = scaling.curves(runs)
    return Study(runs, curves, scaling.measurements(curves))


def imported(device, gpus=1, origin="tables/vendor.csv", **settings):
    settings = {"phase": None, "data": None, **settings}
    return result(gpus, 900 * gpus, device=device, host=None, settings=settings, source="imported", origin=origin)


def with_metrics(run, **metrics):
    run.metrics.update(metrics)
    return run


def test_commands_are_set_as_code_and_stay_escaped():
    text = "Run `scalemark sync`, not `<b>x</b>`, on a ` tick."
    document = Document("t", "s", [text], [Section("s", [text, Table(text, ["h"], [[text]])])])
    page = html.render(document, {})
    assert page.count("<code>scalemark sync</code>") == page.count("<code>&lt;b&gt;x&lt;/b&gt;</code>") == 4
    assert page.count("`") == 4
    written = markdown.render(document)
    assert written.count(" `scalemark sync`") == 4 and "<" not in written


def test_what_a_source_leaves_out_is_said_once_with_its_file_and_cards():
    runs = [imported(device, gpus) for device in ("Card A", "Card B") for gpus in (1, 2, 4)]
    study = study_of([*runs, imported("Card C", origin="full.csv", phase="train", data="synthetic")])
    (sentence,) = source_section.other_sources(study).findings
    assert all(word in sentence for word in ("vendor.csv", "Card A", "Card B", "inference", "synthetic", "--set"))
    assert "Card C" not in sentence and "full.csv" not in sentence
    assert remarks.cell(*study.points) == remarks.caveat(study.points) == ""
    assert tables.scaling_text(study.curves).count("vendor.csv") == 1


def test_a_figure_that_omits_a_setting_does_not_look_like_one_that_states_it():
    silent = [imported("Card A"), imported("Card B")]
    assert labels.of_points(study_of(silent).points)[1] == ["Card A", "Card B"]
    _, names = labels.of_points(study_of([*silent, imported("Card C", phase="train")]).points)
    assert names == ["Card A", "Card B", "Card C, train"]
    _, names = labels.of_points(study_of([silent[0], imported("Card A", phase="train")]).points)
    assert names == ["phase not stated", "train"]


def test_a_warning_names_the_card_that_it_concerns():
    runs = [result(device="Card A"), result(device="Card B", findings=[Code.CORES_LOST.finding()])]
    sentence = remarks.caveat(study_of(runs).points)
    assert "Card B" in sentence and "Card A" not in sentence


@pytest.mark.parametrize(
    ("synthetic", "dali", "suspect"),
    [
        ([100, 101, 99], [118, 119, 117], True),
        ([100], [118], True),
        ([100], [103], False),
        ([100, 120, 80], [118, 138, 98], False),
        ([100, 100.01, 99.99], [101, 101.01, 100.99], False),
        ([100, 101, 99], [80, 81, 79], False),
    ],
)
def test_real_data_that_beats_synthetic_beyond_the_noise_is_suspect(synthetic, dali, suspect):
    runs = [result(ips=ips) for ips in synthetic]
    runs += [with_metrics(result(ips=ips, settings={"data": "dali"}), data_ms=12.5, step_ms=50) for ips in dali]
    section = contrast_sections.data(study_of(runs))
    (finding,), (table,) = section.findings, [block for block in section.blocks if isinstance(block, Table)]
    assert ("suspect" in finding) == ("suspect" in table.rows[1][-1]) == suspect
    assert table.rows[1][-2].startswith("12.50 (25.0%") and section.csv["data-sources"][1]["data_ms"] == 12.5


def every_kind_of_run():
    runs = fleet.study([(LONG_NAME, *fleet.CARDS[0][1:]), fleet.CARDS[1]], repeats=2)
    runs += [imported(device, gpus) for device in ("NVIDIA A100-SXM4-80GB", "Card B") for gpus in (1, 2)]
    changes = [
        {},
        {"tuning": "stock"},
        {"backend": "jax"},
        {"runtime": "apptainer", "runtime.image": "26.01.sif"},
    ]
    runs += [result(ips=2900 + n, device="NVIDIA H100 80GB HBM3", settings=each) for n, each in enumerate(changes)]
    runs += [result(host="b", started=f"2026-02-0{day}T09:00:00Z", sweep=f"day-{day}") for day in (1, 2, 3)]
    for parallel in ("ddp", "fsdp"):
        settings = {"model": "llama_1b", "seq_len": 2048, "image_size": None, "parallel": parallel}
        runs.append(with_metrics(result(8, 200, settings=settings), mfu=41.5, state_gb=18.2, peak_memory_gb=61.3))
    for batch in (1, 64):
        latencies = {f"latency_p{n}_ms": batch * n / 50 for n in (50, 95, 99)}
        runs.append(with_metrics(result(ips=900 + batch, batch=batch, settings={"phase": "infer"}), **latencies))
    loader = {"delivered_mb_s": 1234.5, "storage_mb_s": 1100, "storage_share": 89, "working_set_gb": 147, "ram_gb": 512}
    runs.append(with_metrics(result(settings={"data": "dali"}), **loader, top1=76.1, top5=92.9, evaluated=50_000))
    saved = {"checkpoint_gb": 14.8, "save_gb_s": 2.31, "restore_gb_s": 4.12, "save_s": 6.4, "restore_s": 3.6}
    runs.append(with_metrics(result(settings={"phase": "checkpoint"}), **saved))
    runs.append(result(ips=None, status="failed", reason="No such file: /" + "very_long_folder_name/" * 5))
    return [*runs, *made_probes.node()]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "prices.csv").write_text(f"device,price_per_hour\n{LONG_NAME},2\n{fleet.CARDS[1][0]},1.5\n")
    command.report(stored(folder / "mlruns", *every_kind_of_run()), folder, prices=folder / "prices.csv")
    return folder / "index.html"


@pytest.fixture(scope="module")
def page():
    yield from browser.pages()


@pytest.mark.integration
def test_nothing_is_cut_off_on_a_phone_or_a_wider_screen(report, page):
    page.goto(report.as_uri())
    assert page.locator("nav a").count() >= len(command.SECTIONS) + len(command.APPENDIX)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for width in (1280, 768, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(browser.CUT_OFF) == [], width
        assert (page.locator("thead:visible").count() == page.locator("table").count()) == (width > 390)
    # A wide chart that is only shrunk would fit too, but could not be read.
    page.wait_for_function("[...document.images].every(image => image.width > 0.7 * image.naturalWidth)", timeout=5000)


@pytest.mark.integration
@pytest.mark.parametrize("sandboxed", [False, True])
def test_section_links_work_in_a_file_and_in_a_frame_like_mlflows(report, page, sandboxed):
    page.goto(report.as_uri())
    frame = page.main_frame
    if sandboxed:
        (report.parent / "frame.html").write_text('<iframe sandbox="allow-scripts" width="350" height="500"></iframe>')
        page.goto((report.parent / "frame.html").as_uri())
        show = "(frame, text) => frame.src = URL.createObjectURL(new Blob([text], {type: 'text/html'}))"
        with page.expect_event("framenavigated") as shown:
            page.locator("iframe").evaluate(show, report.read_text())
        frame = shown.value
        frame.wait_for_load_state()
    frame.click("nav >> text=Precision")
    frame.wait_for_function("() => Math.abs(document.getElementById('precision').getBoundingClientRect().top) < 2")
