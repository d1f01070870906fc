"""Names and text made safe to put in SQL, and SQL split into its words."""

import re

COMMENT = r"--[^\n]*|/\*.*?(?:\*/|\Z)"
NOTHING = rf"(?:[\s;]|{COMMENT})*+"
QUOTED = r"""(?:'[^']*'?)++|(?:"[^"]*"?)++|(?:`[^`]*`?)++|\[[^\]]*\]?"""
_TOKEN = re.compile(rf"{NOTHING}({QUOTED}|[\w$]+|.|\Z)", re.DOTALL)

# Goes before SQLite's table functions, which a user's table of the same name would otherwise hide.
# SQLite looks for a table in the schema given, of which there is none, and then takes the function.
# That is not documented. But under the documented `main.`, a table named carray would be read in its
# place, whereas a change in SQLite could only make these statements fail, and every search test with them.
BUILT_IN = "tsdb_built_in"


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def words_of(sql: str) -> list[str]:
    """Its tokens in lower case, less comments and semicolons. Quoted ones keep their quotes."""
    return [token.lower() for token in _TOKEN.findall(sql) if token]
