"""Prints `dataset_infos.json`, from the builder."""

import json
import math
from typing import Any

from f2llm_pipeline.publish.describe import card_features
from f2llm_pipeline.recipe.presets import PRESET_BY_NAME, SAMPLE
from f2llm_pipeline.recipe.resolve import resolve
from f2llm_tevatron import F2LLMTevatron


def _feature(feature: dict[str, Any]) -> Any:
    # Lists in the `[{...}]` form, which every release of `datasets` reads.
    if "list" in feature:
        return [{field["name"]: _feature(field) for field in feature["list"]}]
    return {"dtype": feature["dtype"], "_type": "Value"}


def dataset_infos() -> dict[str, Any]:
    """Sizes appear only where a preset's quotas fix them."""
    infos = {}
    for name, preset in PRESET_BY_NAME.items():
        builder = F2LLMTevatron(config_name=name, source=SAMPLE)
        infos[name] = {
            "description": builder.info.description,
            "config_name": name,
            "features": {f["name"]: _feature(f) for f in card_features(builder.job.columns)},
        }
        if (recipe := resolve(preset, {})).size != "all":
            rows = sum(math.ceil(recipe.size * share) for share in recipe.shares)
            infos[name]["splits"] = {"train": {"name": "train", "num_examples": rows}}
    return infos


if __name__ == "__main__":
    print(json.dumps(dataset_infos(), indent=1))
