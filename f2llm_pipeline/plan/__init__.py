"""Which rows: the job, its shards, statistics of each row, filters and sampling."""
