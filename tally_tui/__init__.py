"""The `tally` program: commands, reading inputs, watching files and the app. Not a library."""

__version__ = "0.1.0"
