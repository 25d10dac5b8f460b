"""All that the screens draw, frozen at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tally_engine import FitConfig, Plan, Verification
from tally_screens.model.listing import Comparison, Listing
from tally_screens.model.whatif import WhatIf


@dataclass(frozen=True)
class Proof:
    """The report, digest and seal on disk, and what checking them showed."""

    #: The name of each of `report`, `digest` and `seal` that was asked for.
    names: Mapping[str, str] = field(default_factory=dict)
    #: Why one of these, or the `key`, could not be read.
    unreadable: Mapping[str, str] = field(default_factory=dict)
    has_key: bool = False
    verification: Verification | None = None


@dataclass(frozen=True, eq=False)
class Snapshot:
    title: str
    #: None until the inputs have been read once.
    listing: Listing | None = None
    #: The settings as files and flags give them, and the changes that lie over them.
    base: FitConfig | None = None
    what_if: WhatIf = field(default_factory=WhatIf)
    #: Against the snapshot before this one.
    recent: Comparison | None = None
    #: Against the baseline, which is the plan without what-ifs until the user sets another.
    baseline: Comparison | None = None
    baseline_is_set: bool = False
    proof: Proof = field(default_factory=Proof)
    notes: tuple[str, ...] = ()
    #: Why the inputs cannot be read now. The listing is then the last good one.
    stale: str | None = None

    @property
    def plan(self) -> Plan | None:
        return self.listing.plan if self.listing else None
