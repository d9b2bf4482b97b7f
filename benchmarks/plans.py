"""How long deciding each row's fate takes, with and without quotas for sources."""

import sys
import time
from contextlib import closing

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.executors import LocalWorkers
from f2llm_pipeline.plan.opening import JobOpener
from f2llm_pipeline.plan.planner import make_plans

if __name__ == "__main__":
    with closing(LocalWorkers(show_progress=False)) as executor:
        opener = JobOpener(sys.argv[1], None, None, Cache.under(None), executor)
        make_plans([opener.open("lenbalanced", {})], executor)
        uneven = {f"source{n:03}x": 1 + n % 3 for n in range(500)}
        for label, name, weights in (
            ("`lenbalanced_680k`", "lenbalanced", ()),
            ("that, with `natural` sources", "lenbalanced", "natural"),
            ("that, with 500 weights that the supply strains", "lenbalanced", uneven),
            ("`680k` `like:lenbalanced_680k`", "680k", "like:lenbalanced_680k"),
        ):
            job, start = opener.open(name, {"source_weights": weights}), time.perf_counter()
            make_plans([job], executor)
            print(f"{label}\t{time.perf_counter() - start:.1f} s")
