"""The Python filter of the pre-training benchmark. It is a module alone, as a user's would be."""


def is_prose(row: dict) -> bool:
    words = row["text"].split()
    return row["lang"] == "en" and len(words) >= 50 and len(set(words)) > 0.3 * len(words)


def clean(row: dict) -> dict | None:
    return {"text": row["text"]} if is_prose(row) else None
