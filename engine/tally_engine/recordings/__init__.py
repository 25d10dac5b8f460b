"""Logs, traces and captures, each as one lazy sequence of calls."""

from tally_engine.recordings.call import Call, Damaged, Entry, FitSummary, Skipped, Usage

__all__ = ["Call", "Damaged", "Entry", "FitSummary", "Skipped", "Usage"]
