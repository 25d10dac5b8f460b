"""Fit with a counter of your own: any function from bytes to a count will do."""

import tally_engine as tally


def count_words(data: bytes) -> int:
    return len(data.split())


# Words are no model's tokens, so the counter does not claim to be exact.
words = tally.Counter("words", False, count_words)
segments = [
    tally.pinned("brief", "Write the release note in plain words."),
    tally.oldest("last-release", "Version 2.3 made search faster and mended the export of empty lists."),
    tally.middle("changes", "Lists can now be shared by link. A link can be revoked, and it expires after 30 days."),
    tally.newest("request", "Announce version 2.4."),
]
plan = tally.fit_with(tally.FitConfig(words, window=32, reserve=8, truncate="tail"), segments)
print(plan.render(), end="")
