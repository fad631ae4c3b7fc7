"""Formatting for the terminal."""

from __future__ import annotations

from tqdm import tqdm


def printable(text: str) -> str:
    """Names come from files, so control characters in them are shown rather than obeyed."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def byte_size(count: int) -> str:
    return f"{count} B" if count < 1000 else str(tqdm.format_sizeof(count, "B"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(": .")
