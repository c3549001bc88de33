import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentbench.core.memo import Memo


class Model:
    pass


def test_the_oldest_value_is_dropped_unless_it_is_still_in_use():
    memo = Memo(1)
    model, tasks = memo.get("model", Model), memo.get("tasks", list)
    assert memo.get("tasks", pytest.fail) is tasks
    assert memo.get("model", pytest.fail) is model
    del model
    assert memo.get("model", lambda: "loaded again") == "loaded again"
    assert memo.get("tasks", list) is not tasks


def test_a_value_is_loaded_again_once_its_stamp_changes():
    memo, stamps = Memo(4), [1]
    first = memo.get("key", Model, stamp=lambda: stamps[-1])
    assert memo.get("key", pytest.fail, stamp=lambda: stamps[-1]) is first
    stamps.append(2)
    assert memo.get("key", Model, stamp=lambda: stamps[-1]) is not first


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_load_blocks_neither_kept_values_nor_a_forked_child():
    memo, started, release = Memo(4), threading.Event(), threading.Event()
    kept = memo.get("kept", Model)

    def load():
        started.set()
        release.wait(10)
        return Model()

    with ThreadPoolExecutor(3) as pool:
        slow = [pool.submit(memo.get, "slow", load) for _ in range(2)]
        started.wait(10)
        assert pool.submit(memo.get, "kept", pytest.fail).result(5) is kept
        if hasattr(os, "fork"):
            if not (child := os.fork()):
                os._exit(memo.get("new", lambda: 7))
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        release.set()
    assert slow[0].result() is slow[1].result()
