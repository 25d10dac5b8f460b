"""Write the three tables: `python -m benchmarks.weights FOLDER`. The corpus is downloaded into FOLDER."""

import gzip
import sys
from collections.abc import Iterable
from pathlib import Path

import tally_engine as tally
from benchmarks.weights import claude, corpus, gemini
from tally_engine.counting import weighted


def write(name: str, weights: Iterable[float]) -> None:
    table = bytes(min(255, max(1, round(weight * weighted.UNIT))) for weight in weights)
    path = Path(weighted.__file__).parent / "vocabularies" / f"{name}.weights.gz"
    path.write_bytes(gzip.compress(table, mtime=0))


def main(folder: Path) -> None:
    write(weighted.GEMINI, map(gemini.weight, tally.o200k().vocab.tokens))
    corpus.fetch(folder)
    passages = [passage for _, passage in corpus.passages(folder)]
    tokens = claude.occurrences(passages)
    for name, version in ((weighted.CLAUDE_3, "3.0"), (weighted.CLAUDE_4_7, "4.8")):
        count = claude.teacher(version)
        write(name, claude.fit(tokens, list(map(count, passages)), claude.spellings(count)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
