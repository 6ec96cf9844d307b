"""`scalemark report`."""

from __future__ import annotations

import io
from pathlib import Path

from scalemark.analysis import scaling, tables
from scalemark.analysis.load import load
from scalemark.errors import BadInput
from scalemark.files import write_atomic
from scalemark.store.records import Store
from scalemark.terminal import count, say


def report(store: Store, out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"Cannot make the folder {out}: {error.strerror}. Choose another with --out.") from None
    results = load(store)
    curves = scaling.curves(results)
    write_atomic(out / "runs.csv", tables.as_csv(list(map(tables.run_row, results)), tables.RUN_COLUMNS))
    write_atomic(out / "scaling.csv", tables.as_csv(tables.scaling_rows(curves), tables.SCALING_COLUMNS))
    drawn = _draw(scaling.worth_showing(curves), out)

    if not results:
        say(f"There are no runs in {store.path}. `make bench` or `scalemark run` makes some.")
    if curves:
        say(tables.scaling_text(curves) + "\n")
    if left_out := sum(not result.valid for result in results):
        say(f"{count(left_out, 'run')} gave no usable figure; runs.csv has the reasons.")
    say(f"Wrote {', '.join(['runs.csv', 'scaling.csv', *drawn])} in {out}")


def _draw(curves: list[scaling.Curve], out: Path) -> list[str]:
    import matplotlib

    from scalemark.analysis import figures

    drawn = []
    for name, draw in [("throughput.png", figures.throughput), ("efficiency.png", figures.efficiency)]:
        if not curves:
            (out / name).unlink(missing_ok=True)  # an earlier report's figure must not pass for this one's
            continue
        image = io.BytesIO()
        with matplotlib.rc_context(figures.STYLE):
            draw(curves).savefig(image, format="png", dpi=130)
        write_atomic(out / name, image.getvalue())
        drawn.append(name)
    return drawn
