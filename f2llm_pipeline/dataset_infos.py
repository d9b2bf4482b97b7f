"""The content of `dataset_infos.json`, from the builder. `make dataset-infos` writes it."""

import math
from typing import Any

from f2llm_pipeline.output.describe import card_features
from f2llm_pipeline.recipe import PRESET_BY_NAME, SAMPLE, resolve


def _feature(feature: dict[str, Any]) -> Any:
    # Lists in the `[{...}]` form, the only one that every release of `datasets` reads.
    if "list" in feature:
        return [{field["name"]: _feature(field) for field in feature["list"]}]
    return {"dtype": feature["dtype"], "_type": "Value"}


def dataset_infos(builder_class: Any) -> dict[str, Any]:
    """Sizes appear only where a preset's quotas fix them."""
    infos = {}
    for name, preset in PRESET_BY_NAME.items():
        builder = builder_class(config_name=name, source=SAMPLE)
        infos[name] = {
            "description": builder.info.description,
            "config_name": name,
            "features": {f["name"]: _feature(f) for f in card_features(builder.job.schema)},
        }
        if (recipe := resolve(preset, {})).size != "all":
            rows = sum(math.ceil(recipe.size * share) for share in recipe.shares)
            infos[name]["splits"] = {"train": {"name": "train", "num_examples": rows}}
    return infos
