"""The one path from an invocation to a fit, for the commands and the screen alike."""

from contextlib import nullcontext
from dataclasses import replace

import tally_engine as tally
from tally_engine.counting.cache import Progress
from tally_screens.model.listing import Listing, Roster
from tally_screens.model.whatif import Edit, WhatIf, edited
from tally_tui.inputs.counters import load_counter
from tally_tui.inputs.disk import Disk, InputError, located, shown
from tally_tui.inputs.invocation import Invocation
from tally_tui.inputs.load import Inputs, Loader


class Session:
    """Reads the inputs and fits them, again and again, counting only what changed."""

    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation
        self.disk = Disk()
        self._loader = Loader(self.disk)
        self._inputs: Inputs | None = None
        self._base: tally.FitConfig | None = None
        #: The roster as the files give it and, under the key of its edits, as the what-ifs leave it.
        self._prepared: dict[object, tuple[Roster, tally.Prepared]] = {}
        self._latest: tally.Prepared | None = None
        #: The last fit without what-ifs and with them. One that would be the same is the very same.
        self._listings: dict[bool, Listing] = {}

    @property
    def inputs(self) -> Inputs:
        return self._inputs or self.reload()

    @property
    def roster(self) -> Roster:
        if self.inputs.roster is None:
            hint = "`tally show` draws a report, and `--format text` reads it as text"
            raise InputError(f"{self.inputs.title}: there are no segments here; {hint}")
        return self.inputs.roster

    @property
    def base(self) -> tally.FitConfig:
        """The settings before any what-if. The vocabulary is loaded only now."""
        if self._base is None:
            settings, config = self.inputs.settings, self.inputs.config
            counter = load_counter(settings.counter, self.disk)
            line = config.line_of("reserve") or config.line_of("window") if config else None
            from_file = config and line and not self.invocation.flags
            with located(f"{shown(config.path)}: line {line}") if config and from_file else nullcontext():
                self._base = settings.config(counter)
        return self._base

    def reload(self, invocation: Invocation | None = None) -> Inputs:
        self.invocation = invocation or self.invocation
        self.disk.begin()
        inputs, old = self._loader.load(self.invocation), self._inputs and self._inputs.roster
        if old and inputs.roster and (old.segments, old.left_out) == (inputs.roster.segments, inputs.roster.left_out):
            inputs = replace(inputs, roster=old)
        else:
            self._prepared = {}
        self._inputs, self._base = inputs, None
        return inputs

    def fit(self, what_if: WhatIf | None = None, progress: Progress | None = None) -> Listing:
        what_if = what_if or WhatIf()
        files = self.roster
        config = what_if.config(self.base, load_counter(what_if.counter, self.disk) if what_if.counter else None)
        roster, prepared = self._prepare(files, what_if, config)
        known = self._listings.get(bool(what_if))
        if known and known.plan and known.roster is roster and known.plan.config == config:
            return known
        prepared.counts(config.counter, progress)
        self._latest = prepared
        plan = tally.fit_with(config, prepared)
        listing = self._listings[bool(what_if)] = Listing(plan.report, plan, roster)
        return listing

    def plan(self, what_if: WhatIf | None = None) -> tally.Plan:
        plan = self.fit(what_if).plan
        assert plan is not None
        return plan

    def _prepare(self, files: Roster, what_if: WhatIf, config: tally.FitConfig) -> tuple[Roster, tally.Prepared]:
        pools = {*self.base.pools, *(edit.get("pool") for edit in what_if.edits.values())}
        gone = frozenset(pool for pool in pools if pool is not None and pool not in config.pools)
        key = (repr(what_if.edits), gone) if what_if.edits or gone else None
        if key not in self._prepared:
            roster = _edited_roster(files, what_if, gone) if key else files
            self._prepared = {other: kept for other, kept in self._prepared.items() if None in (key, other)}
            self._prepared[key] = roster, tally.prepare(roster.present, self._latest)
        return self._prepared[key]


def _edited_roster(roster: Roster, what_if: WhatIf, gone_pools: frozenset[str]) -> Roster:
    segments, left_out = list(roster.segments), set(roster.left_out)
    for segment_id, edit in what_if.edits.items():
        if (position := roster.position_of.get(segment_id)) is None:
            continue
        segments[position] = edited(segments[position], edit)
        if "left_out" in edit:
            (left_out.add if edit["left_out"] else left_out.discard)(position)
    if gone_pools:
        segments = [edited(s, Edit(pool=None)) if s.pool in gone_pools else s for s in segments]
    return Roster(tuple(segments), frozenset(left_out))
