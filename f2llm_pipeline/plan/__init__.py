"""Which rows: facts about each row, filters and the reservoir."""
