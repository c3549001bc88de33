"""How busy the async driver keeps its slots when a server's replies take very different times."""

import threading
import time

import agentbench
from agentbench.core.rng import Rng
from tests.servers import serve
from tests.toy import Count, solve

SLOTS, EPISODES, FAST_SECONDS = 16, 500, 0.05


def test_slots_stay_busy(report):
    spans, lock, rng = [], threading.Lock(), Rng("slots")

    def answer(request):
        began = time.perf_counter()
        with lock:
            slow = rng.below(10) == 0
        time.sleep(FAST_SECONDS * (20 if slow else 1))
        action = solve(request.json["messages"][-1]["content"][-9:], None)
        spans.append((began, time.perf_counter()))
        request.send({"choices": [{"message": {"content": f"<do>{action}</do>"}, "finish_reason": "stop"}]})

    with serve(answer) as url:
        options = {"base_url": url, "concurrency": SLOTS}
        run = agentbench.evaluate(Count(), "openai:toy", agent_options=options, limit=5, repeats=EPISODES // 5)
    assert (run.summary.episodes, run.summary.success.mean) == (EPISODES, 1)
    # A slot is busy while the server works on its request, from the first request to the last answer.
    seconds = max(end for _, end in spans) - min(began for began, _ in spans)
    busy = sum(end - began for began, end in spans) / (SLOTS * seconds)
    report(f"Busy share of {SLOTS} slots, {EPISODES} episodes, one reply in ten 20 times as slow", f"{busy:.1%}", "90%")
