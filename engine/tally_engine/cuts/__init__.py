"""The ways to shorten a segment. Each is a module, and stands in `FORMS`."""

from tally_engine.cuts import compress, keep_end, keep_start

FORMS = {form.strategy: form for form in (keep_start.FORM, keep_end.FORM, compress.FORM)}
