"""Makes the weight tables in `tally_engine/counting/vocabularies`. docs/counts.md has the commands."""
