"""Snapshots as styled text, for the screens and for `tally show`. Nothing here imports Textual."""
