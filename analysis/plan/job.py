"""The work that a user wants done, and its limits."""

from dataclasses import dataclass

from scalemark.protocol.units import Unit


@dataclass(frozen=True)
class Job:
    unit: Unit
    size: float  # the images or tokens in one epoch. 0 asks the plan to take the size of the runs' dataset.
    epochs: float = 1
    deadline_hours: float | None = None
    budget: float | None = None
    budget_currency: str | None = None  # the sign or code that was typed with it

    @property
    def work(self) -> float:
        return self.size * self.epochs

    @property
    def limits(self) -> list[str]:
        """The names of the limits that are set."""
        return [name for name, limit in (("deadline", self.deadline_hours), ("budget", self.budget)) if limit]

    def hours(self, speed: float) -> float:
        """speed is in images or tokens a second."""
        return self.work / speed / 3600
