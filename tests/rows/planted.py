"""Near-duplicates that are planted in real text, and their exact Jaccard similarity."""

import re

_HAN = "\u3400-\u9fff"
_WORD = re.compile(rf"[{_HAN}]|[^\W_{_HAN}]+")


def shingles(text):
    words = _WORD.findall(text.lower())
    return {tuple(words[start : start + 5]) for start in range(len(words) - 4)}


def jaccard(first, second):
    first, second = shingles(first), shingles(second)
    return len(first & second) / len(first | second)


def edited(text, share, chance):
    """The text with about this share of its words replaced, deleted or followed by a new one."""

    def edit(match):
        if chance.random() >= share:
            return match[0]
        new = chr(chance.randrange(0x4E00, 0x9000)) if match[0] >= "\u3400" else "x" + match[0]
        return chance.choice([new, "", f"{match[0]} {new}"])

    return _WORD.sub(edit, text)
