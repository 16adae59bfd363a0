"""Text from a peer stays text: it cannot forge a log line, drive a terminal or run in a spreadsheet."""

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: object) -> str:
    """Return one line in which control and invisible characters are spelled out, as in ``\\x1b``.

    Rich reads square brackets as markup: hand it the result inside a ``rich.text.Text``.
    """
    line = str(text)
    if line.isprintable():
        return line
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def csv_cell(value: object) -> str:
    """Return a cell that a spreadsheet shows rather than evaluates. Numbers stay numbers; None is empty."""
    if value is None:
        return ""
    cell = printable(value)
    if not isinstance(value, int | float) and cell.lstrip().startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell
