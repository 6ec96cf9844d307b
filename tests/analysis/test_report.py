import pytest
from PIL import Image

from support.cli import rows, scalemark
from support.made import result, stored


def test_the_report_has_every_run_and_keeps_text_as_text(tmp_path):
    name = "=1+1 $\\nosuch{"
    runs = [result(1, 100, device=name), result(4, 320, device=name), result(8, None, status="oom", reason="Too big.")]
    stored(tmp_path / "mlruns", *runs)
    done = scalemark("report", cwd=tmp_path)
    assert done.returncode == 0 and "80.0%" in done.stdout
    assert [row["status"] for row in rows(tmp_path / "reports/runs.csv")] == ["ok", "ok", "oom"]
    _, four = rows(tmp_path / "reports/scaling.csv")
    assert (four["device"], four["mode"], four["n"], four["ci_low"]) == ("'" + name, "weak", "1", "")
    assert float(four["speedup"]) == pytest.approx(3.2)
    for figure in ("throughput", "efficiency"):
        assert len(Image.open(tmp_path / f"reports/{figure}.png").getcolors(2**24)) > 20


def test_an_empty_store_gives_an_empty_report(tmp_path):
    done = scalemark("report", cwd=tmp_path)
    assert done.returncode == 0 and "no runs" in done.stdout
    assert "efficiency" in (tmp_path / "reports/scaling.csv").read_text()
