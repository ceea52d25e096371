"""Write the table of results as CSV that is safe to open in a spreadsheet."""

import pandas as pd

from lowp_kernels.support.names import plain


def _as_text(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if not isinstance(value, str):
        return value
    text = plain(value)  # This escapes control characters, such as a tab.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(table: pd.DataFrame) -> str:
    """Write the table, after a byte order mark, without which Excel does not read UTF-8."""
    safe = {
        str(name): column.map({value: _as_text(value) for value in column.dropna().unique()})
        for name, column in table.items()
        if column.dtype.kind == "O"
    }
    return "\ufeff" + table.assign(**safe).to_csv(index=False, date_format="%Y-%m-%d %H:%M:%S")
