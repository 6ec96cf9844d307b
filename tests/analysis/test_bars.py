from scalemark.analysis.report import charts
from scalemark.analysis.statistics import Estimate


def test_only_an_interval_that_is_cut_short_ends_in_an_arrow():
    bars = [charts.Bar("whole", Estimate(100, 90, 110), ""), charts.Bar("cut", Estimate(54, 24, 121), "")]
    (axes,) = charts.bars("%", [("", bars)]).axes
    assert [(line.get_marker(), *line.get_ydata()) for line in axes.lines] == [(">", 1)]
