"""Small builds that show each part of `formats/corrections.py` at work.

No value that they store may depend on a library's version or on the machine. So images are
written by hand, and the tokenizer is a fixed list of words.
"""

from tests.formats.correction_samples import conversions, readers, rows

SAMPLES = readers.SAMPLES | conversions.SAMPLES | rows.SAMPLES
