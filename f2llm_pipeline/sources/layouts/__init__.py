"""One module for each way in which a source's files make up rows."""

from f2llm_pipeline.sources.layouts.inline import InlineLayout
from f2llm_pipeline.sources.layouts.joined import JoinedLayout

# A file is in the first of these that fits its roles.
LAYOUTS = (JoinedLayout, InlineLayout)
