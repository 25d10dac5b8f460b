"""A segment's text, with its cut. Only the paragraphs in view are ever decoded."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from tally_engine import BpeCounter
from tally_screens.background import Background
from tally_screens.model.safe import visible_lines
from tally_screens.model.spans import Span, Tone
from tally_screens.model.view import query_pattern
from tally_screens.theming import palette_of
from tally_screens.widgets.strips import strip, wrapped

_WHEEL_LINES = 3


class _Place(NamedTuple):
    """A line on the screen: the span, its paragraph's offset, and the line within that."""

    span: int
    offset: int = 0
    line: int = 0


class TextPane(Widget, can_focus=True):
    BINDINGS = [
        Binding("down,j", "move(1)", "Down", show=False),
        Binding("up,k", "move(-1)", "Up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("home,g", "start", "First", show=False),
        Binding("end,G", "end", "Last", show=False),
        Binding("n", "point", "To the cut", show=False, tooltip="Go to the cut, or to what the search found."),
    ]

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._subject: object = None
        self._spans: Sequence[Span] = ()
        self._query: re.Pattern[bytes] | None = None
        self._counter: BpeCounter | None = None
        #: For each span, the offsets at which its tokens end.
        self._edges: Sequence[Sequence[int]] = ()
        #: None until the user scrolls: the view then stays on the cut wherever that moves.
        self._top: _Place | None = None
        self._paragraphs: dict[tuple[int, int, int], list[Text]] = {}
        self._in_view: list[Text] = []
        self.background = Background(self)

    def show(
        self, subject: object, spans: Sequence[Span], query: str = "", tokens_of: BpeCounter | None = None
    ) -> None:
        """The scroll position stays for as long as `subject` does."""
        top = self._top
        if top and subject == self._subject and [p.tone for p in spans] == [p.tone for p in self._spans]:
            span = spans[top.span]
            self._top = top._replace(offset=span.paragraph_start(min(top.offset, len(span.data) - 1)))
        else:
            self._top = None
        if (spans, tokens_of) != (self._spans, self._counter):
            self._edges = ()
            self.background.cancel()
            if tokens_of:
                self.background.start(lambda: [[_token_ends(p.data, tokens_of) for p in spans]], self._tokenized)
        self._subject, self._spans, self._counter = subject, spans, tokens_of
        self._query = query_pattern(query) if query else None
        self._redraw()

    def action_move(self, lines: int) -> None:
        if self._spans:
            self._top = self._within_end(self._moved(self._top or self._point(), lines))
            self.refresh()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 1))

    def action_start(self) -> None:
        if self._spans:
            self._top = _Place(0)
            self.refresh()

    def action_end(self) -> None:
        if self._spans:
            self._top = self._last_page()
            self.refresh()

    def action_point(self) -> None:
        self._top = None
        self.refresh()

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_move(_WHEEL_LINES)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_move(-_WHEEL_LINES)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._in_view = []
        if self._spans:
            if len(self._paragraphs) > 8 * self.size.height:
                self._paragraphs = {}
            places = islice(self._onward(self._top or self._point()), self.size.height)
            self._in_view = [self._paragraph(place)[place.line] for place in places]
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        return strip(self, self._in_view[y] if y < len(self._in_view) else Text(), self.size.width)

    def _tokenized(self, edges: Sequence[Sequence[int]]) -> None:
        self._edges = edges
        self._redraw()

    def _redraw(self) -> None:
        self._paragraphs = {}
        self.refresh()

    def _point(self) -> _Place:
        """The top of a view of the first match, or else of the cut."""
        places = [_Place(at) for at, span in enumerate(self._spans) if span.tone is Tone.DIVIDER]
        for at, span in enumerate(self._spans):
            if self._query and span.tone is not Tone.DIVIDER and (match := self._query.search(span.data)):
                places = [_Place(at, span.paragraph_start(match.start()))]
                break
        return self._within_end(self._moved(places[0], -(self.size.height // 2))) if places else _Place(0)

    def _last_page(self) -> _Place:
        last = self._spans[-1]
        place = _Place(len(self._spans) - 1, last.paragraph_start(len(last.data) - 1))
        return self._moved(place._replace(line=len(self._paragraph(place)) - 1), 1 - self.size.height)

    def _within_end(self, top: _Place) -> _Place:
        full = len(list(islice(self._onward(top), self.size.height))) == self.size.height
        return top if full else self._last_page()

    def _moved(self, place: _Place, lines: int) -> _Place:
        return list(islice(self._onward(place) if lines > 0 else self._backward(place), abs(lines) + 1))[-1]

    def _onward(self, place: _Place) -> Iterator[_Place]:
        first = min(place.line, len(self._paragraph(place)) - 1)
        while place.span < len(self._spans):
            yield from (place._replace(line=line) for line in range(first, len(self._paragraph(place))))
            span, first = self._spans[place.span], 0
            end = span.paragraph_end(place.offset)
            place = _Place(place.span, end) if end < len(span.data) else _Place(place.span + 1)

    def _backward(self, place: _Place) -> Iterator[_Place]:
        yield from (place._replace(line=line) for line in range(place.line, -1, -1))
        while place.span or place.offset:
            number = place.span - (place.offset == 0)
            span = self._spans[number]
            place = _Place(number, span.paragraph_start((place.offset or len(span.data)) - 1))
            yield from (place._replace(line=line) for line in reversed(range(len(self._paragraph(place)))))

    def _paragraph(self, place: _Place) -> list[Text]:
        key = place.span, place.offset, self.size.width
        if key not in self._paragraphs:
            self._paragraphs[key] = wrapped(self, self._styled(place), self.size.width)
            for line in self._paragraphs[key]:
                line.rstrip_end(min(len(line), self.size.width))
                line.truncate(self.size.width, overflow="crop")
        return self._paragraphs[key]

    def _styled(self, place: _Place) -> Text:
        palette, span = palette_of(self.app), self._spans[place.span]
        data = span.data[place.offset : span.paragraph_end(place.offset)]
        words = visible_lines(data.decode(errors="replace"))
        if span.tone is Tone.DIVIDER:
            return Text(f"── {words} ".ljust(self.size.width, "─"), f"bold {palette.bad}")
        style = {Tone.ENTERED: "", Tone.MARKER: palette.caution, Tone.LOST: f"italic {palette.muted}"}[span.tone]
        text = Text(words.replace("\n", "↵" if self._edges else ""), style)

        def mark(start: int, stop: int, style: str) -> None:
            text.stylize(style, *(len(data[:offset].decode(errors="replace")) for offset in (start, stop)))

        if self._edges:
            ends = self._edges[place.span]
            first, last = (bisect_right(ends, place.offset + offset) for offset in (0, len(data)))
            edges = [0, *(end - place.offset for end in ends[first:last]), len(data)]
            for number, (start, stop) in enumerate(pairwise(edges), first):
                mark(start, stop, palette.tints[number % len(palette.tints)])
        for match in self._query.finditer(data) if self._query else ():
            mark(*match.span(), palette.caution)
        return text


def _token_ends(data: bytes, counter: BpeCounter) -> Sequence[int]:
    length = cache(lambda token: len(counter.decode([token])))
    return array("L", accumulate(map(length, counter.encode(data))))
