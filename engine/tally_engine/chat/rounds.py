"""Which messages stay or go together, how late, and what is already wrong with their order."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tally_engine.chat.json_values import Path, path_name
from tally_engine.chat.transcript import NOTICE, Dialect, Fault, Kind, Message, Part, Speaker, Transcript
from tally_engine.values import Priority

INSTRUCTIONS = (Speaker.SETUP, Speaker.SYSTEM)


@dataclass(slots=True, eq=False)
class Reply:
    """What one model call produced, with the results of its tool calls. Members are message indexes."""

    members: list[int]
    #: The user message that it follows.
    asked_by: int | None
    #: The name of its first message.
    name: str
    is_round: bool = False


@dataclass
class Outline:
    """The replies and user messages of a transcript."""

    replies: list[Reply] = field(default_factory=list)
    #: The latest message that the user wrote.
    question: int | None = None
    #: The call that each part of a result answers, by that part's path.
    calls: dict[Path, Part] = field(default_factory=dict)
    #: Results of calls that only the provider has.
    continuations: list[int] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    #: How many messages it covers, if later ones can change nothing in it but its last reply. Or else 0.
    settled: int = 0


@dataclass(frozen=True)
class Placement:
    """Each message's priority, group and age, and the parts that are pinned in spite of their message."""

    priorities: Sequence[Priority]
    groups: Sequence[str | None]
    pinned: frozenset[Path]
    ages: Sequence[int | None]


class Layout(NamedTuple):
    """A conversation's messages, and how they hang together."""

    messages: Sequence[Message]
    outline: Outline
    placement: Placement

    def needed(self) -> set[int]:
        """The messages that others depend on. Any other may go by itself."""
        found = self.outline
        askers = {
            asker for asker in (found.question, *(reply.asked_by for reply in found.replies)) if asker is not None
        }
        return {*askers, *found.continuations, *(member for reply in found.replies for member in reply.members)}


def outline(transcript: Transcript, dialect: Dialect, earlier: Outline | None = None) -> Outline:
    """`earlier` is the outline of the transcript's first messages, to go on from."""
    found = Outline()
    if earlier is not None and earlier.settled:
        last = [replace(reply, members=reply.members.copy()) for reply in earlier.replies[-1:]]
        found = Outline(
            earlier.replies[:-1] + last,
            earlier.question,
            earlier.calls.copy(),
            earlier.continuations.copy(),
            earlier.faults.copy(),
            earlier.settled,
        )
    return _Outliner(transcript, dialect, found).run()


def place(messages: Sequence[Message], found: Outline, dialect: Dialect) -> Placement:
    priorities = [Priority.PINNED if m.speaker in INSTRUCTIONS else Priority.OLDEST for m in messages]
    groups: list[str | None] = [None] * len(messages)
    for reply in found.replies:
        if len(reply.members) > 1 or len(messages[reply.members[0]].parts) > 1:
            for member in reply.members:
                groups[member] = reply.name
    for asker, reply in {reply.asked_by: reply for reply in found.replies}.items():
        # The question is pinned, and would keep a round that should be free to go.
        if asker is not None and not (asker == found.question and reply.is_round):
            name = path_name(messages[asker].path)
            for member in (asker, *reply.members):
                groups[member] = name
    for index, message in enumerate(messages):
        if message.speaker is Speaker.USER and groups[index] is None:
            if message.parts[0].text.startswith(NOTICE):
                priorities[index] = Priority.PINNED
            elif _is_only_passages(message):
                priorities[index] = Priority.MIDDLE
            elif len(message.parts) > 1:
                groups[index] = path_name(message.path)

    current = [reply for reply in found.replies if reply.asked_by == found.question]
    newest_round = next((reply for reply in reversed(current) if reply.is_round), None)
    for reply in current:
        priority = Priority.NEWEST if reply in (current[-1], newest_round) else Priority.MIDDLE
        for member in reply.members:
            priorities[member] = priority
    for needed in (found.question, *found.continuations):
        if needed is not None:
            priorities[needed] = Priority.PINNED
    return Placement(
        priorities, groups, frozenset(_anchors(messages, current, newest_round, dialect)), _ages(messages, found)
    )


def _ages(messages: Sequence[Message], found: Outline) -> list[int | None]:
    """How many replies begin after each message."""
    starts = {reply.members[0] for reply in found.replies}
    later = len(starts)
    return [
        None if message.speaker in INSTRUCTIONS else (later := later - (index in starts))
        for index, message in enumerate(messages)
    ]


def _anchors(
    messages: Sequence[Message], current: list[Reply], newest_round: Reply | None, dialect: Dialect
) -> list[Path]:
    """The parts whose pinning keeps their replies in the last exchange."""

    def parts(reply: Reply, *kinds: Kind) -> list[Path]:
        return [part.path for at in reply.members for part in messages[at].parts if part.kind in kinds]

    if not current:
        return []
    anchors = parts(newest_round, Kind.TOOL_CALL, Kind.THINKING) if newest_round else []
    # What the user wrote beside a result may well be the question.
    members = (at for reply in reversed(current) for at in reversed(reply.members))
    results = (at for at in members if len(messages[at].parts) > 1 and messages[at].speaker is Speaker.TOOL)
    asides = ([part.path for part in messages[at].parts if part.kind is Kind.USER] for at in results)
    anchors += next(filter(None, asides), [])
    if dialect.thinking_first and not all(parts(reply, Kind.THINKING) for reply in current):
        anchors += parts(current[0], Kind.THINKING)
    if current[-1].asked_by is None and current[-1] is not newest_round:
        anchors += parts(current[-1], *Kind)
    return anchors


class _Outliner:
    def __init__(self, transcript: Transcript, dialect: Dialect, found: Outline) -> None:
        self._transcript = transcript
        self._dialect = dialect
        self._found = found
        #: Calls without a result yet. Ids may repeat, and then pair in order.
        self._open: dict[str, deque[tuple[Part, Reply]]] = {}

    def run(self) -> Outline:
        found, dialect = self._found, self._dialect
        messages, start = self._transcript.messages, found.settled
        previous = messages[start - 1].speaker if start else None
        for index, message in enumerate(messages[start:], start):
            speaker = message.speaker
            if speaker in INSTRUCTIONS:
                continue
            self._check_order(message, previous)
            if dialect.reasoning_needs_reply and message.parts[0].kind is Kind.THINKING:
                self._check_reasoning(index)
            if speaker is Speaker.TOOL:
                self._add_results(index, message)
            elif speaker is Speaker.MODEL and previous is Speaker.MODEL and dialect.merges_replies:
                self._add_to_reply(index, message)
            else:
                if self._open and dialect.prompt_results:
                    self._give_up_on_open_calls()
                if speaker is Speaker.MODEL:
                    found.replies.append(Reply([], found.question, path_name(message.path)))
                    self._add_to_reply(index, message)
                elif previous is Speaker.TOOL and found.replies and _carries_media(message):
                    found.replies[-1].members.append(index)
                elif message.parts[0].text.startswith(NOTICE):
                    # A fitted request may be fitted again, and its notice is no question.
                    pass
                elif previous in (None, Speaker.MODEL) or not _is_only_passages(message):
                    found.question = index
            previous = speaker
        is_settled = not self._open and bool(messages) and messages[-1].speaker in (Speaker.USER, Speaker.TOOL)
        found.settled = len(messages) if is_settled else 0
        if previous is None and not any(m.speaker is Speaker.SYSTEM for m in messages):
            found.faults.append(Fault("", "there are no messages"))
        # A training record, which names no model, may end on the call that it teaches.
        if previous is not Speaker.MODEL or self._transcript.model is not None:
            self._give_up_on_open_calls()
        return found

    def _check_order(self, message: Message, previous: Speaker | None) -> None:
        is_reply = message.speaker is Speaker.MODEL
        if previous is None:
            if is_reply and self._dialect.user_first and not self._transcript.hides_history:
                self._fault(message.path, "the first message is not the user's")
        elif self._dialect.alternates and is_reply == (previous is Speaker.MODEL):
            self._fault(message.path, "the roles do not alternate")

    def _check_reasoning(self, index: int) -> None:
        reasoning, *follower = self._transcript.messages[index : index + 2]
        if not follower or follower[0].speaker is not Speaker.MODEL:
            self._fault(reasoning.path, "a reasoning item is not followed by its reply")

    def _add_to_reply(self, index: int, message: Message) -> None:
        reply = self._found.replies[-1]
        reply.members.append(index)
        for part in message.parts:
            if part.kind is Kind.TOOL_CALL and part.call_id is not None:
                reply.is_round = True
                self._open.setdefault(part.call_id, deque()).append((part, reply))

    def _add_results(self, index: int, message: Message) -> None:
        found = self._found
        home: Reply | None = None
        call: Part | None = None
        for part in message.parts:
            if part.call_id is None:
                continue
            if not part.continues:
                call = None
                if waiting := self._open.get(part.call_id):
                    call, reply = waiting.popleft()
                    home = home or reply
                    if not waiting:
                        del self._open[part.call_id]
                elif not self._transcript.hides_history:
                    self._fault(part.path, f"the result{_of(part)} has no call")
            if call is not None:
                found.calls[part.path] = call
        if home is None and self._transcript.hides_history:
            found.continuations.append(index)
            return
        if not found.replies or (home is None and found.replies[-1].asked_by != found.question):
            found.replies.append(Reply([], found.question, path_name(message.path)))
        (home or found.replies[-1]).members.append(index)

    def _give_up_on_open_calls(self) -> None:
        for waiting in self._open.values():
            for call, _ in waiting:
                self._fault(call.path, f"the call{_of(call)} has no result")
        self._open.clear()

    def _fault(self, path: Path, problem: str) -> None:
        self._found.faults.append(Fault(path_name(path), problem))


def _of(part: Part) -> str:
    return f" {part.call_id}" if part.call_id else ""


def _carries_media(message: Message) -> bool:
    """OpenAI's tool messages hold only text, so a tool's image follows in a user message."""
    return any(part.kind is Kind.MEDIA for part in message.parts)


def _is_only_passages(message: Message) -> bool:
    return message.parts[0].passage is not None and all(part.passage for part in message.parts)
