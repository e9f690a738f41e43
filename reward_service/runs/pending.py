"""A group on its way through its run."""

from collections.abc import Hashable
from dataclasses import dataclass

from rcrl_client.schemas import Group

from ..curriculum.plan import Plan
from ..store.backend import Row
from .records import RunTransaction


@dataclass(frozen=True)
class PendingGroup:
    """A group, and the run as the group found it on arrival. Each later visit checks that this still holds."""

    group: Group
    body: str  # a digest of all but the id, the fingerprint and the run's version
    size: int
    rows: tuple[Row, Row]  # where its reply's record may be
    plan: Plan
    fingerprint: str
    instance_id: str | None  # None for the default run before anything is stored
    rewinds: int
    outsider: bool  # The run has a trainer, and this group is not that trainer's.

    @property
    def recorded(self) -> bool:
        """Whether monitoring sees it. Anybody may send probes, but only the trainer trains."""
        return self.group.record and not (self.outsider and self.group.split == "train")

    @property
    def counts(self) -> bool:
        """Whether it moves the run on. A group that takes its step from the count does, recorded or not."""
        takes_a_place = self.group.step is None and bool(self.plan.settings.groups_per_step) and not self.outsider
        return self.group.split == "train" and (self.recorded or takes_a_place)

    @property
    def key(self) -> Hashable:
        """Equal for a group and its retries."""
        return self.body, self.group.id, self.fingerprint, self.rewinds

    def predates(self, run: RunTransaction) -> bool:
        """Whether the run has been rewound, taken over or deleted since."""
        return self.rewinds != run.record.rewinds or self.instance_id not in (None, run.record.instance_id)
