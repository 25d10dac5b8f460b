"""Whether a report, its digest and its seal can be believed, and how two reports differ."""
