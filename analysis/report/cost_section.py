"""Every measurement's energy, cost and training time."""

from collections.abc import Callable

from scalemark.analysis import contrasts, labels, tables
from scalemark.analysis.compare import costs
from scalemark.analysis.formats import DASH, brief, duration, money, small
from scalemark.analysis.report import price_table, remarks
from scalemark.analysis.report.document import Section, Study, Table, truncated
from scalemark.analysis.scaling import Point
from scalemark.analysis.statistics import Estimate
from scalemark.protocol.units import IMAGES
from scalemark.terminal import rate


def energy_cost_time(study: Study) -> Section:
    section = Section("Energy, cost and time")
    if not study.points:
        return section
    prices = study.prices
    entries = {device: offer for device in study.devices if prices and (offer := prices.offer(device))}
    currency = f" ({prices.currency})" if prices and prices.currency else ""

    def energy(point: Point) -> Estimate | None:
        return point.metric("images_per_joule")

    def cost(point: Point) -> Estimate | None:
        price = costs.hourly_price(point, prices) if contrasts.device(point) in entries else None
        return point.total_ips.map(lambda speed: costs.per_million(speed, point.gpus, price)) if price else None

    def epoch_seconds(point: Point) -> float | None:
        return point.unit.epoch_seconds(point.total_ips.value) if point.conditions.get("phase") == "train" else None

    text = f"An ImageNet epoch is {IMAGES.epoch:,} images at each result's rate, "
    text += "with no validation or checkpoints."
    topics = ["energy"] if any(map(energy, study.points)) else []
    topics += ["cost"] if entries else []
    section.title = labels.and_list([*topics, "time" if topics else "training time"]).capitalize()
    section.blocks += [text] if any(point.unit.epoch for point in study.points) else []
    section.appendix += price_table.appendix(study)

    if training := [point for point in study.points if epoch_seconds(point)]:
        fastest = max(training, key=lambda p: (p.measured, p.conditions.get("model") == "resnet50", contrasts.speed(p)))
        speed = fastest.total_ips.value
        one_epoch, all_epochs = (duration((epoch_seconds(fastest) or 0) * n) for n in (1, costs.EPOCHS))
        section.blocks.append(
            f"At {rate(speed)} images/s, an epoch takes {one_epoch} and {costs.EPOCHS} take {all_epochs} "
            f"{remarks.scope(labels.of_points([fastest])[0])}.{remarks.caveat([fastest])}"
        )

    def shown_cost(point: Point) -> Estimate | None:
        per_million = cost(point)
        return per_million and per_million.map(point.unit.per_cost_basis)

    def cells(point: Point, cost_style: Callable[[float], str]) -> list[str]:
        unit, seconds, per_joule = point.unit, epoch_seconds(point), energy(point)
        figures = [brief(per_joule and per_joule.map(unit.from_samples), small), brief(shown_cost(point), cost_style)]
        if unit.epoch:
            times = [duration(seconds * epochs) if seconds else DASH for epochs in (1, costs.EPOCHS)]
        else:
            times = [duration(unit.basis_size / point.speed.value)]
        return [*remarks.runs_and_rate(point), *figures, *times, remarks.cell(point)]

    def record(point: Point) -> tables.Row:
        seconds, per_million = epoch_seconds(point), cost(point)
        row = tables.point_row(point) | tables.columns("images_per_joule", energy(point))
        row |= tables.columns("cost_per_million", per_million) | {"currency": prices and prices.currency}
        row |= {"epoch_s": seconds, "epochs_90_s": seconds and seconds * costs.EPOCHS}
        return row | tables.columns(point.unit.cost_column, shown_cost(point))

    ordered = sorted(study.points, key=lambda point: (str(point.conditions.get("model")), -point.speed.value))
    for noun in sorted({point.unit.noun for point in ordered}):
        points = [point for point in ordered if point.unit.noun == noun]
        unit, (caption, names) = points[0].unit, labels.of_points(points)
        times = ["One epoch", f"{costs.EPOCHS} epochs"] if unit.epoch else [f"A {unit.cost_basis}"]
        header = ["", "Runs", unit.heading, f"{noun.capitalize()} per joule", f"Cost per {unit.cost_basis}{currency}"]
        style = money(each.value for point in points if (each := shown_cost(point)))
        rows = [[name, *cells(point, style)] for name, point in zip(names, points, strict=True)]
        title = f"Every measurement: {caption}" if caption else "Every measurement"
        section.blocks += truncated([Table(title, [*header, *times, "Remarks"], rows)], "costs.csv", points=[points])
    section.csv["costs"] = list(map(record, ordered))
    if not topics and not training and all(point.unit.epoch for point in ordered):
        section.blocks.clear()
    return section
