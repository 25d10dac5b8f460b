"""Keeping a result: saving tally.toml, exporting, and code that gives the same plan again."""
