"""Gemini's weights, from the rules of its tokenizer. No vocabulary of Google's is used.

It is a SentencePiece model of about o200k's size, so a word is mostly one token in both. But it splits
every digit, and never joins letters, punctuation and line breaks, which o200k does all the time in code.
"""

import regex

_PIECE = regex.compile(r"\d|\n+|\r|\t+| ?[\p{L}\p{M}]+| ?[^\s\d\p{L}\p{M}]+| +|\s")


def weight(token: bytes) -> float:
    try:
        return len(_PIECE.findall(token.decode()))
    except UnicodeDecodeError:
        # It has a token for nearly every character that o200k spells in bytes, so count the characters begun.
        return sum(byte >= 0xC0 for byte in token)
