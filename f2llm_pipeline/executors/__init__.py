"""Run independent tasks in this process, on local workers or on Ray."""

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.executors.base import Executor, Task
from f2llm_pipeline.executors.local import LocalWorkers
from f2llm_pipeline.executors.ray_cluster import RayCluster

__all__ = ["Executor", "LocalWorkers", "Task", "make_executor"]

EXECUTORS = ("local", "ray")


def make_executor(
    kind: str,
    workers: int | None,
    ray_address: str | None,
    show_progress: bool,
    wants_gpus: bool = False,
) -> Executor:
    if kind not in EXECUTORS:
        raise F2LLMError(f"executor={kind!r} is not valid. Give {' or '.join(EXECUTORS)}.")
    if (workers if kind == "ray" else ray_address) is not None:
        raise F2LLMError(
            "--ray-address needs --executor ray, and --workers is for local workers only."
        )
    return (
        RayCluster(ray_address, show_progress, wants_gpus)
        if kind == "ray"
        else LocalWorkers(workers, show_progress)
    )
