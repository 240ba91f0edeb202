"""Short USD scenes for tests."""


def usda(text):
    """A layer's text from prims written compactly: OpenUSD wants line breaks round closing braces."""
    return "#usda 1.0\n" + text.replace("}", "\n}\n")
