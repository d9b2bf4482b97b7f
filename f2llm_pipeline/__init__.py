"""The work behind `f2llm_tevatron`: recipe → source → plan → shards → schema → output."""

__version__ = "0.2.0"
