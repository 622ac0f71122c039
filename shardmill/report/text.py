"""Showing the user's text, whatever it holds."""


def visible(value: object, limit: int = 200) -> str:
    """One line of about `limit` characters at most, with what would not print spelt out.

    That covers controls, lone surrogates and the marks that reverse the text around them.
    """
    text = str(value)
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return shown + "…" * (len(text) > limit)


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"
