"""One batch of rows: its candidates, the choice of negatives, and the canonical form."""
