"""What the data layer and the model must agree on: the names of text columns, and when two texts are the same."""

import pyarrow as pa
import pyarrow.compute as pc

SIDES = ("premise", "hypothesis")
PART_COLUMNS = tuple(f"{side}_{part}" for side in SIDES for part in ("left", "predicate", "right"))


def other_side(column: str) -> str:
    """The column that takes this one's place in the reversed pair."""
    side, underscore, part = column.partition("_")
    return SIDES[1 - SIDES.index(side)] + underscore + part if side in SIDES else column


def clean_text(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """What looks the same must be the same, to the tokenizer and to the search for duplicates."""
    text = text.fill_null("")
    if not pc.all(pc.ascii_is_printable(text), min_count=0).as_py():
        text = pc.utf8_normalize(text, "NFC")
        for odd, plain in (("\u00a0", " "), ("\r\n", "\n"), ("\0", ""), ("\ufeff", "")):
            text = pc.replace_substring(text, odd, plain)
    return pc.utf8_trim_whitespace(text)
