"""Names from users' files, made fit to be drawn as plain text."""

import textwrap

from matplotlib import font_manager, rcParams


def plain(name: str, width: int = 40, lines: int = 2) -> str:
    """`name` wrapped, with no mathtext, and with each letter that the fonts lack as its escape."""
    known = _letters() if not name.isascii() else set(range(0x20, 0x7F))
    spelt = "".join(
        letter
        if ord(letter) in known and letter.isprintable()
        else letter.encode("unicode_escape").decode()
        for letter in " ".join(name.split())
    )
    wrapped = textwrap.wrap(spelt, width, break_on_hyphens=False)
    if len(wrapped) > lines:
        # Similar names tend to differ at their ends, so it is the middle that goes.
        room = width - 1
        last = "…" + spelt[-room:] if lines > 1 else f"{spelt[: room // 2]}…{spelt[-(room // 2) :]}"
        wrapped = [*wrapped[: lines - 1], last]
    return "\n".join(wrapped).replace("$", r"\$")


def _letters() -> set[int]:
    fonts = (font_manager.FontProperties(family=[family]) for family in rcParams["font.family"])
    return {
        code
        for font in fonts
        for code in font_manager.get_font(font_manager.findfont(font)).get_charmap()
    }
