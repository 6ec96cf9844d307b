"""A failure of an earlier visit stands until the same test passes, or new hardware takes its place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from scalemark.analysis.formats import duration
from scalemark.analysis.targets import FLEET, Target
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, Check, Suspect
from scalemark.inspection.order import ORDER, TEST
from scalemark.terminal import count, some

UNSETTLED = "earlier visit"  # the subtest of a doubt that an earlier failure leaves
_SOAK_SHARE = 0.5  # of the length of the soak that found a fault, for another to clear it
_WAY_OUT = "To accept the cluster as it is, leave out --after."


@dataclass(frozen=True)
class Reach:
    """What one visit had, and how far it tested that."""

    number: int  # from 1
    hosts: list[str]
    cards: dict[str, Target]  # by UUID, whether or not they were tested
    gpus: int  # how many it tested in each node
    soak: float  # seconds
    checks: list[Check]
    soak_checks: list[Check]  # with the health checks of the soak's cards
    lost: Sequence[str] = ()  # the ids of its records that are damaged or deleted

    def card_count(self, hosts: tuple[str, ...]) -> int:
        return sum(card.hosts == hosts for card in self.cards.values())

    def measured(self, test: str, target: Target) -> bool:
        """Whether that test came to a verdict on it."""
        own = [check for check in self.checks if check.test == test and check.verdict != INCONCLUSIVE]
        named = [each for check in own for each in (check.target, *check.covers)]
        if target.device is not None and (target.uuid or test != "health"):
            return _device(target) in map(_device, named)
        hosts = {host for each in named for host in each.hosts}
        return bool(own) and hosts.issuperset(set(target.hosts).intersection(self.hosts))


@dataclass(frozen=True)
class Failure:
    check: Check
    found: Reach

    @property
    def hosts(self) -> Sequence[str]:
        return self.check.target.hosts or self.found.hosts

    def is_in(self, visit: Reach) -> bool:
        """Whether that visit had the hardware that failed."""
        target = self.check.target
        return target.uuid in visit.cards if target.uuid else set(target.hosts) <= set(visit.hosts)


def unsettled(visits: Sequence[Reach]) -> list[Check]:
    """What still stands at the last visit. Hardware that was replaced brings its failures with it if it comes back."""
    found: list[tuple[Failure, Check]] = []
    away: list[Failure] = []
    for then, now in pairwise(visits):
        earlier = [*(failure for failure, _ in found), *failures(then), *(each for each in away if each.is_in(now))]
        found = standing(earlier, now)
        stands = {id(failure) for failure, _ in found}
        away = [each for each in (*away, *earlier) if not each.is_in(now) and id(each) not in stands]
    return [*(check for _, check in found), *(_of_lost_records(visit) for visit in visits[:-1] if visit.lost)]


def _of_lost_records(visit: Reach) -> Check:
    said = f"The records {some(visit.lost)} of visit {visit.number} are damaged or deleted, and may hold a failure."
    return Check(TEST, FLEET, INCONCLUSIVE, f"{said} Restore them. {_WAY_OUT}", subtest=UNSETTLED)


def failures(visit: Reach) -> list[Failure]:
    """A shortfall against the order is left out, since every visit counts the hardware again."""
    return [Failure(check, visit) for check in visit.checks if check.verdict == FAIL and check.subtest != ORDER]


def standing(earlier: Sequence[Failure], now: Reach) -> list[tuple[Failure, Check]]:
    """The failures that this visit has not settled, each with the check that reports it."""
    found: list[tuple[Failure, Check]] = []
    for failure in earlier:
        check, then = failure.check, failure.found
        card = now.cards.get(check.target.uuid or "")
        if card and check.subtest == "corruption" and isinstance(check, Suspect) and check.remedy == "replace":
            said = f"It has not been replaced since visit {then.number}. {check.evidence or check.message}"
            found.append((failure, replace(check, target=card, message=f"{said} {_WAY_OUT}", evidence=said)))
        elif why := _why_unsettled(failure, card, earlier, now):
            target = card or Target.of_hosts(tuple(check.target.hosts))
            target = FLEET if not set(target.hosts) <= set(now.hosts) else target
            message = f"Visit {then.number} failed the {check.test} test, and that stands: {why}. {_WAY_OUT}"
            found.append((failure, Check(check.test, target, INCONCLUSIVE, message, subtest=UNSETTLED)))
    return found


def to_report(checks: Sequence[Check], now: Reach) -> list[Check]:
    """Drops duplicates, and checks about a card or node that has failed again."""
    failed = [check.target for check in now.checks if check.verdict == FAIL]
    hosts = {target.host for target in failed if target.host}
    wanted = (each for each in checks if (each.verdict == FAIL or each.target.host not in hosts))
    return list({(each.target, each.message): each for each in wanted if each.target not in failed}.values())


def _why_unsettled(failure: Failure, card: Target | None, earlier: Sequence[Failure], now: Reach) -> str | None:
    check, then = failure.check, failure.found
    target = card or check.target
    absent = [] if card else [host for host in failure.hosts if host not in now.hosts]
    lacking = {host for each in earlier for host in each.hosts} - {*now.hosts}
    if absent and len(lacking) > len({*now.hosts} - {*then.hosts}):
        return f"{some(absent)} took no part in this visit, and no new node stands in for {_them(absent)}"
    is_gone = bool(target.uuid and not card)
    if is_gone and not absent and now.card_count(target.hosts) < then.card_count(target.hosts):
        return f"{target.name} is gone, and no new GPU stands in for it"
    is_replaced = is_gone or bool(absent and target.host)
    if not is_replaced and not now.measured(check.test, target):
        return f"{target.name} was not measured again"
    if not card and now.gpus < then.gpus:
        return f"that visit tested {count(then.gpus, 'GPU')} in a node, and this one only {now.gpus}"
    if not is_replaced and check in then.soak_checks and now.soak < _SOAK_SHARE * then.soak:
        return f"its soak took {duration(then.soak)}, and this one only {duration(now.soak)}"
    return None


def _them(hosts: Sequence[str]) -> str:
    return "it" if len(hosts) == 1 else "each of them"


def _device(target: Target) -> object:
    return target.uuid or (target.hosts, target.device)
