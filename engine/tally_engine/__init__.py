"""Pack segments into a token budget, exactly and reproducibly.

The names in `__all__` are the public interface. Submodules are not.
"""

from tally_engine.advice.explain import Explanation, explain
from tally_engine.advice.fixes import Change, Fix, find_fixes
from tally_engine.advice.sweep import sweep
from tally_engine.assembly.config import FitConfig
from tally_engine.assembly.fit import fit, fit_with
from tally_engine.assembly.plan import Plan, Row
from tally_engine.assembly.prepared import Prepared, prepare
from tally_engine.assembly.segment import Segment, middle, newest, oldest, pinned
from tally_engine.assembly.trace import Cause, Decision, Loan
from tally_engine.counting.bpe import Piece
from tally_engine.counting.bpe_counter import BpeCounter, cl100k, o200k
from tally_engine.counting.counter import Counter
from tally_engine.counting.estimate import estimate
from tally_engine.counting.training import Training, train
from tally_engine.counting.vocab import Vocab
from tally_engine.errors import ConfigError, FormatError, TallyError
from tally_engine.formats.digest import Digest, parse_digest
from tally_engine.formats.report import PoolRow, Report, ReportRow, parse_report
from tally_engine.formats.seal import seal_digest
from tally_engine.formats.vocab_files import (
    load_vocab,
    parse_training,
    parse_vocab,
    render_training,
    render_vocab,
)
from tally_engine.values import Action, Priority, Strategy
from tally_engine.verification.checks import Check
from tally_engine.verification.diff import ReportDiff, diff_reports
from tally_engine.verification.verify import Verification, verify

__all__ = [
    "Action",
    "BpeCounter",
    "Cause",
    "Change",
    "Check",
    "ConfigError",
    "Counter",
    "Decision",
    "Digest",
    "Explanation",
    "FitConfig",
    "Fix",
    "FormatError",
    "Loan",
    "Piece",
    "Plan",
    "PoolRow",
    "Prepared",
    "Priority",
    "Report",
    "ReportDiff",
    "ReportRow",
    "Row",
    "Segment",
    "Strategy",
    "TallyError",
    "Training",
    "Verification",
    "Vocab",
    "cl100k",
    "diff_reports",
    "estimate",
    "explain",
    "find_fixes",
    "fit",
    "fit_with",
    "load_vocab",
    "middle",
    "newest",
    "o200k",
    "oldest",
    "parse_digest",
    "parse_report",
    "parse_training",
    "parse_vocab",
    "pinned",
    "prepare",
    "render_training",
    "render_vocab",
    "seal_digest",
    "sweep",
    "train",
    "verify",
]
