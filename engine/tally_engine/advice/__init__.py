"""Why a segment met its fate, and what would change it."""
