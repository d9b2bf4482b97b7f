"""What every layout yields: rows with all of their passages, before any is chosen."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base.arrays import TEXT, Array, to_mask
from f2llm_pipeline.base.hashing import md5_hex, sketch
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.rows.counts import Fate
from f2llm_pipeline.rows.instructions import strip_instructions

ABSENT = -1


def has_text(texts: pa.Array) -> Array:
    return to_mask(pc.and_not(pc.greater(pc.binary_length(texts), 0), pc.utf8_is_space(texts)))


@dataclass(frozen=True)
class Passages:
    """A pool of passages that rows point into."""

    text: pa.Array
    # A cheap hash: equal for equal texts and, rarely, for others. 0 stands for an unusable text.
    sketches: Array
    # Where a docid is null or absent, it is the MD5 of the text.
    docid: pa.Array | None = None
    title: pa.Array | None = None

    @classmethod
    def of(
        cls,
        text: pa.Array,
        options: ReadOptions,
        docid: pa.Array | None = None,
        title: pa.Array | None = None,
    ) -> Passages:
        emitted = strip_instructions(text) if options.strips else text
        if docid is not None and emitted is not text:
            docid = pc.if_else(pc.equal(emitted, text), docid, None)
        return cls(emitted, np.maximum(sketch(emitted), 1) * has_text(emitted), docid, title)

    def take(self, indices: Array) -> Passages:
        docid, title = (
            None if each is None else each.take(indices) for each in (self.docid, self.title)
        )
        return Passages(self.text.take(indices), self.sketches[indices], docid, title)

    def with_ids_under(self, prefixes: pa.Array) -> Passages:
        """Own docids with a prefix for each passage."""
        if self.docid is None:
            return self
        docid = pc.binary_join_element_wise(prefixes, self.docid, pa.scalar(":", TEXT))
        return replace(self, docid=docid)

    def named_ids(self) -> pa.Array:
        if self.docid is None:
            return md5_hex(self.text)
        if not self.docid.null_count:
            return self.docid
        unnamed = self.docid.is_null()
        return pc.replace_with_mask(self.docid, unnamed, md5_hex(self.text.filter(unnamed)))


@dataclass(frozen=True)
class Candidates:
    """A batch of rows. The matrices have a line for each row, padded with `ABSENT` or NaN."""

    rows: Array  # row numbers in the file
    query: pa.Array
    passages: Passages
    positives: Array  # indices in `passages`
    negatives: Array
    # The upstream position of each column of `negatives`, where that is not 1, 2, 3…
    positions: Array | None = None
    positive_scores: Array | None = None  # NaN where missing
    negative_scores: Array | None = None
    # A layout gives the labels that its file has, and `RowFile` fills in the rest and what follows.
    labels: dict[str, pa.Array] = field(default_factory=dict)
    dropped: dict[Fate, Array] = field(default_factory=dict)  # masks over the rows
    verbatim: bool = False  # empty and repeated texts stay
    docid_prefixes: pa.Array | None = None  # for each row, if docids need one to be unique
