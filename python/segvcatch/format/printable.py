"""Makes a dump's text safe to show."""


def printable(text: str) -> str:
    """`text` as one line, with control, invisible and undecodable characters spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
