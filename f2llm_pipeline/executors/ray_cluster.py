"""Running tasks on Ray."""

from collections.abc import Callable, Sequence
from typing import Any

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.executors import progress
from f2llm_pipeline.executors.base import DEAD_WORKER, Executor, Results, Task, start_order
from f2llm_pipeline.executors.startup import keep_pandas_out


def _run_on_ray[T](run: Callable[[], T]) -> T:
    keep_pandas_out()
    return run()


class RayCluster(Executor):
    """Ray schedules the tasks, and reruns those whose worker dies."""

    def __init__(self, address: str | None, show_progress: bool, wants_gpus: bool) -> None:
        super().__init__(show_progress)
        self._wants_gpus = wants_gpus
        try:
            import ray
        except ImportError:
            raise F2LLMError('Ray is not installed. In a clone: pip install ".[ray]"') from None
        self._ray: Any = ray
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            try:
                ray.init(address, logging_level="error", include_dashboard=False)
            except (ConnectionError, ValueError) as error:
                raise F2LLMError(f"Ray could not start: {error} Check --ray-address.") from None
        self.workers = max(1, int(ray.cluster_resources().get("CPU", 1)))

    def _run[T](self, tasks: Sequence[Task[T]], bar: progress.Bar) -> Results[T]:
        ray = self._ray
        remote = ray.remote(_run_on_ray)
        if self._wants_gpus and ray.cluster_resources().get("GPU"):
            # Ray would start a new process for each task, and so load the model again.
            remote = ray.remote(num_gpus=1, max_calls=0)(_run_on_ray)
        order = start_order(tasks, self.workers)
        running = {remote.remote(tasks[index].run): index for index in order}
        try:
            while running:
                (finished,), _ = ray.wait(list(running))
                yield running.pop(finished), ray.get(finished)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError:
            raise F2LLMError(DEAD_WORKER) from None
        finally:
            for unfinished in running:
                ray.cancel(unfinished, force=True)

    def close(self) -> None:
        if self._owns_connection:
            self._ray.shutdown()
