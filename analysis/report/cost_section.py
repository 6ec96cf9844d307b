"""Every measurement's energy, cost and training time."""

from collections.abc import Callable

from scalemark.analysis import contrasts, epochs, labels, tables
from scalemark.analysis.compare import costs
from scalemark.analysis.formats import DASH, brief, duration, money, small
from scalemark.analysis.report import price_table, remarks
from scalemark.analysis.report.document import Section, Study, Table, truncated
from scalemark.analysis.scaling import Point
from scalemark.analysis.statistics import Estimate
from scalemark.protocol.units import IMAGES
from scalemark.terminal import rate, some


def energy_cost_time(study: Study) -> Section:
    section = Section("Energy, cost and time")
    if not study.points:
        return section
    prices = study.prices
    currency = f" ({prices.currency})" if prices and prices.currency else ""

    def energy(point: Point) -> Estimate | None:
        return point.metric("images_per_joule")

    def cost(point: Point) -> Estimate | None:
        price = costs.hourly_price(point, prices)
        return point.total_ips.map(lambda speed: costs.per_million(speed, point.gpus, price)) if price else None

    by_run = epochs.of_training([point.first for point in study.points])
    several_datasets = len(set(by_run.values())) > 1

    topics = ["energy"] if any(map(energy, study.points)) else []
    topics += ["cost"] if prices and any(map(prices.offers_for, study.devices)) else []
    section.title = labels.and_list([*topics, "time" if topics else "training time"]).capitalize()
    section.blocks += _training_time(study.points, by_run) if by_run else []
    section.appendix += price_table.appendix(study)

    def shown_cost(point: Point) -> Estimate | None:
        per_million = cost(point)
        return per_million and per_million.map(point.unit.per_cost_basis)

    def cells(point: Point, cost_style: Callable[[float], str]) -> list[str]:
        unit, epoch, per_joule = point.unit, by_run.get(point.first.id), energy(point)
        figures = [brief(per_joule and per_joule.map(unit.from_samples), small), brief(shown_cost(point), cost_style)]
        if unit == IMAGES:
            times = [epoch.dataset if epoch and several_datasets else DASH]
            times += [duration(epoch.seconds(point.total_ips.value) * n) if epoch else DASH for n in (1, costs.EPOCHS)]
        else:
            times = [duration(unit.basis_size / point.speed.value)]
        return [*remarks.runs_and_rate(point), *figures, *times, remarks.cell(point)]

    def record(point: Point) -> tables.Row:
        epoch, per_million = by_run.get(point.first.id), cost(point)
        seconds = epoch.seconds(point.total_ips.value) if epoch else None
        row = tables.point_row(point) | tables.columns("images_per_joule", energy(point))
        row |= tables.columns("cost_per_million", per_million) | {"currency": prices and prices.currency}
        row |= {
            "epoch_s": seconds,
            "epochs_90_s": seconds and seconds * costs.EPOCHS,
            "epoch_images": epoch and epoch.images,
        }
        return row | tables.columns(point.unit.cost_column, shown_cost(point))

    ordered = sorted(study.points, key=lambda point: (str(point.conditions.get("model")), -point.speed.value))
    for noun in sorted({point.unit.noun for point in ordered}):
        points = [point for point in ordered if point.unit.noun == noun]
        unit, (caption, names) = points[0].unit, labels.of_points(points)
        times = ["Epoch of", "One epoch", f"{costs.EPOCHS} epochs"] if unit == IMAGES else [f"A {unit.cost_basis}"]
        header = ["", "Runs", unit.heading, f"{noun.capitalize()} per joule", f"Cost per {unit.cost_basis}{currency}"]
        style = money(each.value for point in points if (each := shown_cost(point)))
        rows = [[name, *cells(point, style)] for name, point in zip(names, points, strict=True)]
        title = f"Every measurement: {caption}" if caption else "Every measurement"
        section.blocks += truncated([Table(title, [*header, *times, "Remarks"], rows)], "costs.csv", points=[points])
    section.csv["costs"] = list(map(record, ordered))
    if not topics and not by_run and all(point.unit == IMAGES for point in ordered):
        section.blocks.clear()
    return section


def _training_time(points: list[Point], by_run: dict[str, epochs.Epoch]) -> list[str]:
    """What an epoch is, and how long the fastest point takes. One that read the user's own images comes first."""

    def preference(point: Point) -> tuple[bool, bool, bool, float]:
        own = epochs.of(point.first) != epochs.IMAGENET
        return point.measured, own, point.conditions.get("model") == "resnet50", contrasts.speed(point)

    fastest = max((point for point in points if point.first.id in by_run), key=preference)
    epoch, speed = by_run[fastest.first.id], fastest.total_ips.value
    sizes = some([f"{each.images:,} images of {each.dataset}" for each in dict.fromkeys(by_run.values())])
    one, many = (duration(epoch.seconds(speed) * n) for n in (1, costs.EPOCHS))
    return [
        f"An epoch is one pass at each result's rate, with no validation or checkpoints: {sizes}.",
        f"At {rate(speed)} images/s, an epoch of {epoch.dataset} takes {one} and {costs.EPOCHS} take {many} "
        f"{remarks.scope(labels.of_points([fastest])[0])}.{remarks.caveat([fastest])}",
    ]
