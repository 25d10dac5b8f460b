"""Provider requests and agent logs as segments, and back as valid requests.

The names in `__all__` are the public interface. Submodules are not.
"""

from tally_engine.chat.conversation import Conversation, Fitted, fit_request, read_request
from tally_engine.chat.detect import FORMATS, detect_format, split_records
from tally_engine.chat.records import RecordSize, record_sizes
from tally_engine.chat.rows import Tag
from tally_engine.chat.template import template_input
from tally_engine.chat.transcript import Fault, Kind

__all__ = [
    "FORMATS",
    "Conversation",
    "Fault",
    "Fitted",
    "Kind",
    "RecordSize",
    "Tag",
    "detect_format",
    "fit_request",
    "read_request",
    "record_sizes",
    "split_records",
    "template_input",
]
