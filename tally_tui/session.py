"""The one path from an invocation to a fit, for the commands and the screen alike."""

from dataclasses import replace

import tally_engine as tally
from tally_engine.counting.cache import Progress
from tally_screens.model.listing import Listing
from tally_screens.model.roster import Roster
from tally_screens.model.whatif import Edit, WhatIf
from tally_tui.inputs.counters import load_counter
from tally_tui.inputs.disk import Disk, InputError, located, shown
from tally_tui.inputs.invocation import Invocation, Settings
from tally_tui.inputs.kinds import Kind
from tally_tui.inputs.load import Inputs, Loader

_INSTEAD = {
    None: "`tally show` draws a report",
    Kind.EVIDENCE: "`tally wire` packs evidence rows",
    Kind.FRAMES: "no frame was accepted, and `tally audit` says why",
    Kind.STREAM: "`tally replay` parses a stream",
}


class Session:
    """Reads the inputs and fits them, again and again, counting only what changed."""

    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation
        self.disk = Disk()
        self.loader = Loader(self.disk)
        self._inputs: Inputs | None = None
        self._base: tally.FitConfig | None = None
        #: A conversation under a what-if's counter, which changes its framing too.
        self._recounted: dict[str, Inputs] = {}
        #: The roster as the files give it and, under the key of its edits, as the what-ifs leave it.
        self._prepared: dict[object, tuple[Roster, tally.Prepared]] = {}
        self._latest: tally.Prepared | None = None
        #: The last fit without what-ifs and with them. One that would be the same is the very same.
        self._listings: dict[bool, tuple[object, Listing]] = {}

    @property
    def inputs(self) -> Inputs:
        return self._inputs or self.reload()

    @property
    def roster(self) -> Roster:
        inputs = self.inputs
        if inputs.roster is not None:
            return inputs.roster
        if inputs.talk:
            choose = "choose one with --record N, from 1; `tally show` lists them"
            raise InputError(f"{inputs.title}: holds {inputs.talk.records:,} conversations; {choose}")
        raise InputError(f"{inputs.title}: no segments here; {_INSTEAD[inputs.kind]}, and `--format text` reads text")

    @property
    def base(self) -> tally.FitConfig:
        """The settings before any what-if. The vocabulary is loaded only now."""
        if self._base is None:
            inputs, config = self.inputs, self.inputs.config
            # A fault in a vocabulary has a place of its own.
            if inputs.settings.counter:
                load_counter(inputs.settings.counter, self.disk)
            line = config.line_of("reserve") or config.line_of("window") if config else None
            with located(
                f"{shown(config.path)}: line {line}" if config and line and not self.invocation.flags else None
            ):
                self._base = inputs.fit_config(self.disk)
        return self._base

    def reload(self, invocation: Invocation | None = None, progress: Progress | None = None) -> Inputs:
        self.invocation = invocation or self.invocation
        self.disk.begin()
        inputs, old = self.loader.load(self.invocation, progress), self._inputs and self._inputs.roster
        if old and inputs.roster and old.same_as(inputs.roster):
            inputs = replace(inputs, roster=old)
        else:
            self._prepared = {}
        self._inputs, self._base, self._recounted = inputs, None, {}
        return inputs

    def config(self, what_if: WhatIf) -> tally.FitConfig:
        talk = self._inputs_under(what_if).talk
        if talk and talk.conversation:
            return what_if.config(self.base, talk.conversation.counter)
        return what_if.config(self.base, load_counter(what_if.counter, self.disk) if what_if.counter else None)

    def fit(self, what_if: WhatIf | None = None, progress: Progress | None = None) -> Listing:
        what_if = what_if or WhatIf()
        inputs = self._inputs_under(what_if)
        files, config = inputs.roster or self.roster, self.config(what_if)
        conversation = inputs.talk.conversation if inputs.talk else None
        roster, prepared = self._prepare(files, what_if, config)
        key = roster, config, inputs.settings.separator, id(conversation)
        known_key, listing = self._listings.get(bool(what_if), (None, None))
        if listing is None or known_key != key:
            with located(inputs.title):
                prepared.counts(config.counter, progress)
            self._latest = prepared
            listing = Listing.fitted(config, roster, prepared, conversation, inputs.settings.separator)
            self._listings[bool(what_if)] = key, listing
        return listing

    def plan(self, what_if: WhatIf | None = None) -> tally.Plan:
        plan = self.fit(what_if).plan
        assert plan is not None
        return plan

    def _inputs_under(self, what_if: WhatIf) -> Inputs:
        if what_if.counter is None or self.inputs.talk is None:
            return self.inputs
        if what_if.counter not in self._recounted:
            settings = Settings(counter=what_if.counter).over(self.invocation.settings)
            self._recounted = {what_if.counter: self.loader.load(replace(self.invocation, settings=settings))}
        return self._recounted[what_if.counter]

    def _prepare(self, files: Roster, what_if: WhatIf, config: tally.FitConfig) -> tuple[Roster, tally.Prepared]:
        pools = {*self.base.pools, *(edit.get("pool") for edit in what_if.edits.values())}
        gone = frozenset(pool for pool in pools if pool is not None and pool not in config.pools)
        key = (files, repr(what_if.edits), gone) if what_if.edits or gone or files is not self.inputs.roster else None
        if key not in self._prepared:
            positions = ((files.position_of.get(segment_id), edit) for segment_id, edit in what_if.edits.items())
            roster = files.edited((position, edit) for position, edit in positions if position is not None)
            if gone:
                roster = roster.edited((at, Edit(pool=None)) for at, s in enumerate(roster.segments) if s.pool in gone)
            self._prepared = {other: kept for other, kept in self._prepared.items() if None in (key, other)}
            # A conversation's segments come with their counts.
            is_ready = isinstance(roster.present, tally.Prepared) and self.inputs.talk and self.inputs.talk.log
            self._prepared[key] = roster, tally.prepare(roster.present, None if is_ready else self._latest)
        return self._prepared[key]
