"""One module for each trainer's schema, named as in `recipe/traits.py`, with a `SCHEMA`."""

from importlib import import_module

from f2llm_pipeline.schemas.base import Schema


def find_schema(name: str) -> Schema:
    schema: Schema = import_module(f"{__name__}.{name.replace('-', '_')}").SCHEMA
    return schema
