"""Names from a file, made safe to show."""


def printable(text: object) -> str:
    """Return text on one line, with control and direction characters spelled out as escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))
