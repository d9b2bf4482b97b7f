import os
import tempfile
from pathlib import Path

# Before `datasets` is imported: a cache of our own, and no download counts sent anywhere.
_CACHE = tempfile.TemporaryDirectory()
os.environ["HF_DATASETS_CACHE"] = _CACHE.name
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"

import pytest  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

from tests import data, loopback_hub  # noqa: E402
from tests.hub_client import F2LLM, OWL, Client  # noqa: E402

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def f2llm(tmp_path_factory):
    return data.make_f2llm(tmp_path_factory.mktemp("f2llm"))


@pytest.fixture(scope="session")
def owl(tmp_path_factory):
    return data.make_owl(tmp_path_factory.mktemp("owl"))


@pytest.fixture(scope="session")
def configs(f2llm, owl):
    """Each config with a source, and options that make it fit."""
    return {
        "full": (f2llm, {}),
        "680k": (f2llm, {"size": 50}),
        "lenbalanced_680k": (f2llm, {"size": 50}),
        "lenbal6633_680k": (f2llm, {"size": 50}),
        "owl_kd": (owl, {}),
    }


@pytest.fixture
def real():
    folder = Path(__file__).parents[2] / "shared" / "real"
    if not folder.is_dir():
        pytest.skip("the real data is not beside this checkout")
    return folder


@pytest.fixture
def hub(tmp_path, f2llm, owl):
    with loopback_hub.running(tmp_path / "server") as hub:
        hub.serve_folder(F2LLM, f2llm)
        hub.serve_folder(OWL, owl)
        yield hub


@pytest.fixture
def client(hub, tmp_path):
    return Client(hub, tmp_path / "home")
