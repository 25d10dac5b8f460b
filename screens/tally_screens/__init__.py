"""Screens and widgets. They draw a snapshot and post intents, and do no I/O. Not a library."""
