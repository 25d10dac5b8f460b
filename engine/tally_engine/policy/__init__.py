"""Policies: how any context is to be fitted, and the one fit that applies them."""
