"""Segments, the fit, and what it decided."""
