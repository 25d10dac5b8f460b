"""Claude's weights: least squares against ctok, which reconstructs both vocabularies."""

import unicodedata
from collections.abc import Callable, Sequence

import ctok
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

import tally_engine as tally

#: How strongly a token's weight is pulled towards what its spelling suggests.
_RIDGE = 0.25


def teacher(version: str) -> Callable[[str], int]:
    """ctok's count of a text, less the framing of the message around it."""
    framing = ctok.token_count("a", version) - 1
    return lambda text: ctok.token_count(text, version) - framing


def occurrences(passages: Sequence[str]) -> sparse.csr_array:
    """How often each o200k token is in each passage."""
    counter = tally.o200k()
    rows = [counter.encode(passage) for passage in passages]
    starts = np.cumsum([0, *map(len, rows)])
    matrix = sparse.csr_array((np.ones(starts[-1]), np.concatenate(rows), starts), (len(rows), len(counter.vocab)))
    matrix.sum_duplicates()
    return matrix


def spellings(count: Callable[[str], int]) -> sparse.csr_array:
    """What a token's spelling says of its weight. Most tokens are too rare to be fitted by themselves."""
    columns: dict[object, int] = {}
    cells = []
    for row, token in enumerate(tally.o200k().vocab.tokens):
        try:
            text = token.decode()
        except UnicodeDecodeError:
            values, group = [1, len(token)], ("bytes", token[0] >> 4)
        else:
            # Its cost as a word, as the start of one, and within one.
            bare = text.removeprefix(" ")
            values = [1, len(text), count(f"a {bare} a") - 2, count(f"a {bare}q") - 2, count(f"q{bare}q") - 2]
            group = (_script(text), text[0] == " ", text[0].isalpha(), text.islower())
        for shared_by in (len(values), group):
            cells += [
                (value, row, columns.setdefault((shared_by, at), len(columns))) for at, value in enumerate(values)
            ]
    values, rows, places = zip(*cells, strict=True)
    return sparse.csr_array((values, (rows, places)), dtype=float)


def fit(tokens: sparse.csr_array, counts: Sequence[int], features: sparse.csr_array) -> np.ndarray:
    """First a weight from each token's spelling, then a correction for the tokens that were seen."""
    # A longer passage has more room for error.
    scale = 1 / np.sqrt(tokens.sum(axis=1))
    scaled, wanted = sparse.diags_array(scale) @ tokens, scale * np.array(counts)
    design = scaled @ features
    normal = (design.T @ design).toarray()
    prior = features @ np.linalg.solve(normal + np.eye(len(normal)), design.T @ wanted)
    return prior + lsqr(scaled, wanted - scaled @ prior, damp=_RIDGE, atol=1e-7, btol=1e-7)[0]


def _script(text: str) -> str:
    letter = next((character for character in text if unicodedata.category(character)[0] in "LM"), None)
    if letter is None:
        return "digit" if text.isdigit() else "space" if text.isspace() else f"symbol {text.isascii()}"
    return "ascii" if text.isascii() else unicodedata.name(letter, "other").split()[0]
