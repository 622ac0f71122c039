"""A kind for each stored type, all of which read a colour such as `#ff0080`."""

import pyarrow as pa

from shardmill.compute.rejected import Rejected
from shardmill.kinds.table import kind_named

FORMS = {
    "number": sum,
    "tensor": list,
    "sequence": lambda rgb: [[level, 1] for level in rgb if level],
    "text": lambda rgb: "-".join(map(str, rgb)),
    "label": lambda rgb: "red" if rgb[0] else "blue",
    "json": lambda rgb: {"red": rgb[0]},
    "bytes": bytes,
}


def colour_kind(stored_as):
    class Colour(kind_named(stored_as)):
        def convert(self, values, conversions):
            try:
                colours = [bytes.fromhex(text[1:]) for text in values.cast("string").to_pylist()]
            except ValueError:
                raise Rejected("it is not a colour") from None
            return super().convert(pa.array(map(FORMS[stored_as], colours)), conversions)

    Colour.__qualname__ = stored_as.title()  # by which it is pickled
    return Colour


Number, Tensor, Sequence, Text, Label, Json, Bytes = map(colour_kind, FORMS)
