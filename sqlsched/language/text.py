"""Pieces of a script that remember where they stand, so that errors can point at them."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stores.errors import Error, StorageError

MAX_SCRIPT_CHARACTERS = 20_000_000
_CONTEXT_CHARACTERS = 60

# What may hide a semicolon, each up to the end of the text if it is never closed.
_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))
      | \b[eE]'(?:[^'\\]|\\.)*+'? | '[^']*+'? | "[^"]*+"?
      | (?P<tag>\$(?:[A-Za-z_]\w*)?\$).*?(?:(?P=tag)|\Z)
      | [\w$]+ | \S""",
    re.VERBOSE | re.DOTALL,
)


class LocatedError(Error):
    """An error in a script, with the line and column of its cause."""

    def __init__(self, script: str, offset: int, cause: str) -> None:
        line_start = script.rfind("\n", 0, offset) + 1
        self.line = script.count("\n", 0, offset) + 1
        self.column = offset - line_start + 1
        self.cause = cause
        before = script[max(line_start, offset - _CONTEXT_CHARACTERS) : offset].expandtabs(1)
        after = script[offset : offset + _CONTEXT_CHARACTERS].partition("\n")[0].rstrip()
        pointer = f"  {before}{after}\n  {' ' * len(before)}^"
        super().__init__(f"line {self.line}, column {self.column}: {cause}\n{pointer}")


@dataclass(frozen=True)
class Text:
    script: str
    start: int
    end: int

    @classmethod
    def whole(cls, script: str) -> "Text":
        return cls(script, 0, len(script))

    def __str__(self) -> str:
        return self.script[self.start : self.end]

    def part(self, start: int, end: int) -> "Text":
        return Text(self.script, self.start + start, self.start + end)

    @property
    def unquoted(self) -> str:
        """What a string, quoted name or parenthesis holds; any other text as it is."""
        text = str(self)
        if text[0] in "'\"":
            return text[1:-1].replace(text[0] * 2, text[0])
        if text[0] == "(":
            return text[1:-1].strip()
        return text[2:-2].strip() if text.startswith("$$") else text

    def items(self) -> list["Text"]:
        """The comma-separated parts of a parenthesis."""
        return list(self.part(1, self.end - self.start - 1).split(","))

    def split(self, separator: str) -> Iterator["Text"]:
        """The parts between separators, without the comments and space around them."""
        first, last, depth = None, self.start, 0
        for token in _TOKEN.finditer(self.script, self.start, self.end):
            if token[0] == separator and (depth == 0 or separator == ";"):
                if first is not None:
                    yield Text(self.script, first, last)
                first, depth = None, 0
            elif not token["comment"]:
                depth += (token[0] == "(") - (token[0] == ")")
                first, last = token.start() if first is None else first, token.end()
        if first is not None:
            yield Text(self.script, first, last)

    def words(self) -> Iterator["Text"]:
        tokens = _TOKEN.finditer(self.script, self.start, self.end)
        return (Text(self.script, *token.span()) for token in tokens if not token["comment"])

    def error(self, cause: str, offset: int = 0) -> LocatedError:
        return LocatedError(self.script, min(self.start + offset, self.end), cause)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Point errors raised in the block at this text, or at the byte of it that they name."""
        try:
            yield
        except (LocatedError, StorageError):
            raise
        except Error as error:
            before = str(self).encode()[: max(getattr(error, "position", None) or 0, 0)]
            raise self.error(str(error), len(before.decode(errors="ignore"))) from error


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    """'; did you mean x?' for the nearest known name, if any is near."""
    spellings = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=cutoff)
    return f"; did you mean {spellings[nearest[0]]}?" if nearest else ""
