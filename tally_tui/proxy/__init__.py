"""The HTTP server of `tally proxy`, and the command that runs under it."""
