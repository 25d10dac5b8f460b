"""Counters, vocabularies and the indexes that make a recount cheap."""
