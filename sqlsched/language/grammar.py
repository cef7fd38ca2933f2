"""The grammar of sqlsched's own statements. Queries inside them stay text, for DuckDB to parse."""

from functools import cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput

from sqlsched.language import statements
from sqlsched.language.statements import Setting, Statement
from sqlsched.language.text import Text, suggestion

# Each rule or alias below a statement is named after the field that it fills.
GRAMMAR = r"""
?start: create | alter | rename | refresh | drop | show | describe | comment

create: "CREATE"i mode? keep? kind keep? name columns? settings query?
mode: "OR"i "ALTER"i -> or_alter | "OR"i "REPLACE"i -> or_replace
keep: "IF"i "NOT"i "EXISTS"i
columns: group

alter: _target ("SET"i setting (","? setting)* | unset | "MODIFY"i? query | switch)
unset: "UNSET"i WORD ("," WORD)*
switch: "SUSPEND"i -> suspend | "RESUME"i -> resume
rename: _target "RENAME"i "TO"i new_name
refresh: _target "REFRESH"i
_target: "ALTER"i kind if_exists? name

drop: "DROP"i kind if_exists? name
show: "SHOW"i kinds ("LIKE"i pattern)?
describe: ("DESCRIBE"i | "DESC"i) kind? name
comment: "COMMENT"i "ON"i kind name "IS"i STRING

!kind: "LOGSTORE"i | "TABLE"i | "VIEW"i | "JOB"i | "ROLLUP"i
!kinds: "STORES"i | "LOGSTORES"i | "TABLES"i | "VIEWS"i | "JOBS"i | "ROLLUPS"i
if_exists: "IF"i "EXISTS"i
name: WORD | QUOTED
new_name: WORD | QUOTED
pattern: STRING
query: "AS"i QUERY

settings: (setting ","?)*
setting: WORD "=" (STRING | NUMBER | WORD | QUOTED | group)
group: "(" (FILLER | STRING | QUOTED | _inner)* ")"
// A rule of its own, or what may follow a whole group would be expected after this too.
_inner: "(" (FILLER | STRING | QUOTED | _inner)* ")"

WORD: /[^\W\d][\w$]*/i
QUOTED: /"(?:[^"]|"")+"/
STRING: /'(?:[^']|'')*'|\$\$.*?\$\$/s
NUMBER: /-?\d+(\.\d+)?/
FILLER.-1: /[^()'"$\s\/-]+|[$\/-]/
QUERY.-1: /\S.*/s
%ignore /\s+|--[^\n]*|\/\*.*?\*\//s
"""

_SPOKEN = {
    "WORD": "a name",
    "QUOTED": "a name",
    "STRING": "a 'quoted' value",
    "NUMBER": "a number",
    "QUERY": "a query",
    "FILLER": "')'",
    "$END": "';'",
    "<END-OF-FILE>": "';'",
}
_FLAGS: dict[str, dict[str, Any]] = {
    "or_alter": {"if_exists": "alter"},
    "or_replace": {"if_exists": "replace"},
    "keep": {"if_exists": "keep"},
    "if_exists": {"if_exists": True},
    "suspend": {"suspended": True},
    "resume": {"suspended": False},
}


@cache
def _parser() -> Lark:
    return Lark(GRAMMAR, parser="lalr", propagate_positions=True)


def parse(text: Text) -> Statement:
    try:
        tree = _parser().parse(str(text))
    except UnexpectedInput as error:
        raise _explain(text, error) from None
    fields: dict[str, Any] = {}
    for part in tree.children:
        if isinstance(part, Tree) and part.data not in ("setting", "settings"):
            found = _fields(text, part)
            if found.keys() & fields.keys():
                raise _of(text, part).error("give only one of OR ALTER, OR REPLACE, IF NOT EXISTS")
            fields |= found
    if tree.data == "comment":
        setting = Setting(text.part(0, len("COMMENT")), _of(text, tree.children[-1]))
        return statements.Alter(**fields, settings={"COMMENT": setting})
    if settings := _settings(text, tree):
        fields["settings"] = settings
    statement: Statement = getattr(statements, tree.data.title())(**fields)
    return statement


def _fields(text: Text, part: Tree[Token]) -> dict[str, Any]:
    if part.data in _FLAGS:
        return _FLAGS[part.data]
    if part.data in ("kind", "kinds"):
        return {part.data: " ".join(map(str, part.children)).lower()}
    if part.data == "unset":
        return {"unset": tuple(_of(text, name) for name in part.children)}
    value = _of(text, part.children[0])
    if part.data == "query" and str(value).startswith("$$") and str(value).endswith("$$"):
        value = value.part(2, len(str(value)) - 2)
    return {part.data: value}


def _settings(text: Text, tree: Tree[Token]) -> dict[str, Setting]:
    settings = {}
    for node in tree.find_data("setting"):
        setting = Setting(*(_of(text, child) for child in node.children))
        if (key := str(setting.name).upper()) in settings:
            raise setting.name.error(f"{key} is given twice")
        settings[key] = setting
    return settings


def _of(text: Text, node: Tree[Token] | Token) -> Text:
    place: Any = node.meta if isinstance(node, Tree) else node
    return text.part(place.start_pos, place.end_pos)


def _explain(text: Text, error: Any) -> Exception:
    at_end = getattr(error, "token", None) is not None and error.token.type == "$END"
    offset = len(str(text)) if at_end else error.pos_in_stream
    found = str(next(text.part(offset, len(str(text))).words(), ""))
    if found[:1] in ("'", '"') and (len(found) == 1 or found[-1] != found[0]):
        return text.error("this quote is never closed", offset)
    expected = sorted({_spoken(name) for name in error.interactive_parser.accepts()})
    hint = suggestion(found, filter(str.isupper, expected), 0.7)
    where = f"found {found[:40]}" if found else "the statement ends"
    if expected == ["'='"]:
        hint = "; write NAME = 'value' with quotes around the value, and AS before a query"
    elif found == "-":
        hint = '; put a name that has hyphens in "double quotes"'
    return text.error(f"expected {' or '.join(expected)}, but {where}{hint}", offset)


def _spoken(terminal: str) -> str:
    if terminal in _SPOKEN:
        return _SPOKEN[terminal]
    spelling = _parser().get_terminal(terminal).pattern.value
    return spelling if spelling.isalpha() else f"'{spelling}'"
