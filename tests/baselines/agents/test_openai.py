import json
import threading
import time

import pytest

from agentbench import UsageError, evaluate
from tests.servers import serve
from tests.toy import Count, solve

KEY = "sk-test-0123456789"


@pytest.fixture(autouse=True)
def key(monkeypatch, no_waiting):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def choice(content, ending="stop"):
    return {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": ending}


def answer(request):
    action = solve(request.json["messages"][-1]["content"][-9:], None)
    usage = {"prompt_tokens": 7, "completion_tokens": 2}
    request.send({"choices": [choice(f"Très bien. <do>{action}</do> and <do>more</do>")], "usage": usage})


def run(handle, *, limit=4, out=None, tasks=None, repeats=1, **options):
    with serve(handle) as url:
        options |= {"base_url": url + "/v1"}
        return evaluate(
            Count(), "openai:toy", agent_options=options, limit=limit, tasks=tasks, repeats=repeats, out=out
        )


def test_a_run_keeps_the_replies_and_counts_but_not_the_key(tmp_path):
    seen = []
    result = run(lambda request: seen.append(request) or answer(request), out=tmp_path)
    assert (result.summary.success.mean, result.summary.tokens.prompt, result.summary.tokens.completion) == (1, 98, 28)
    assert next(result.episodes()).replies[0] == "Très bien. <do>up</do> and <do>more</do>"
    assert {(each.path, each.headers["Authorization"]) for each in seen} == {("/v1/chat/completions", None)}
    assert {key: seen[-1].json[key] for key in seen[-1].json if key != "messages"} == {
        "model": "toy",
        "temperature": 0,
        "max_tokens": 500,
    }
    assert seen[-1].json["messages"][1] == {"role": "assistant", "content": "Très bien. <do>up</do>"}
    assert not any(KEY in path.read_text() for path in tmp_path.iterdir())


def test_requests_go_out_together_up_to_the_limit():
    together, lock, counts = threading.Barrier(3), threading.Lock(), [0]

    def handle(request):
        with lock:
            counts.append(counts[-1] + 1)
        together.wait(20)
        with lock:
            counts.append(counts[-1] - 1)
        request.send({"choices": [choice("stop")]})

    assert run(handle, limit=12, concurrency=3, retries=0).complete
    assert max(counts) == 3


def test_retry_after_is_honoured():
    times = []

    def handle(request):
        times.append(time.monotonic())
        request.send({"error": "slow down"}, 429, {"Retry-After": "1"}) if len(times) == 1 else answer(request)

    assert run(handle, limit=1).summary.success.mean == 1
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("respond", "tries", "message"),
    [
        (lambda r: r.send({"error": {"message": "busy"}}, 503, {"Retry-After": "0.01"}), 2, "answered 503: busy"),
        (lambda r: r.send({"error": {"message": f"wrong key {KEY}"}}, 401), 1, "key *** (the key is read from"),
        (lambda r: time.sleep(0.5), 2, "gave no whole answer within 0.2 s"),
        (lambda r: r.send(b"{", headers={"Content-Length": 99}), 2, "could not be reached"),
        (lambda r: r.send(b"<html>proxy</html>"), 1, "exactly one choice"),
        (lambda r: r.send(b"{oops", headers={"Content-Type": "application/json"}), 1, "exactly one choice: {oops"),
        (lambda r: r.send({"choices": []}), 1, "exactly one choice"),
        (lambda r: r.send({"choices": [choice("a"), choice("b")]}), 1, "exactly one choice"),
        (lambda r: r.send({"choices": [choice(None, "content_filter")]}), 1, "content_filter"),
    ],
)
def test_a_servers_failure_is_an_error_and_a_resume_mends_it(tmp_path, respond, tries, message):
    seen = []
    options = {"retries": 1, "timeout": 0.2 if "0.2 s" in message else 30, "api_key_env": "OPENAI_API_KEY"}
    (record,) = run(lambda r: seen.append(1) or respond(r), limit=1, out=tmp_path, **options).episodes()
    assert (record.score, record.success, len(seen)) == (None, None, tries)
    assert message in record.error
    assert not any(KEY in path.read_text() for path in tmp_path.iterdir())
    assert run(answer, limit=1, out=tmp_path).summary.success.mean == 1


@pytest.mark.parametrize(("room", "overflows", "score"), [(5, 2, 1), (1, 1, None)])
def test_a_full_context_drops_old_turns_and_is_counted(room, overflows, score):
    def handle(request):
        if len(request.json["messages"]) <= room:
            assert request.json["messages"][0]["content"].startswith("Count.")
            return answer(request)
        return request.send({"error": {"message": "This model's maximum context length is 9 tokens."}}, 400)

    result = run(handle, tasks=["t3"])
    assert (result.summary.overflows, next(result.episodes()).score) == (overflows, score)


def test_sampling_seeds_are_keyed_and_the_continue_layout_is_asked_for():
    def bodies():
        seen = []
        options = {"temperature": 0.7, "layout": "continue", "extra_body": {"top_p": None, "min_p": 0.1}}
        run(lambda request: seen.append(request.json) or answer(request), limit=1, repeats=3, **options)
        return sorted(seen, key=json.dumps)

    first = bodies()
    assert first == bodies()
    assert len({body["seed"] for body in first}) == 6
    assert all(body["min_p"] == 0.1 and "top_p" not in body for body in first)
    assert all(body.get("continue_final_message", False) == (len(body["messages"]) == 2) for body in first)


def test_a_missing_key_or_scheme_is_named_before_any_request(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(UsageError, match="set OPENAI_API_KEY"):
        evaluate(Count(), "openai:toy")
    with pytest.raises(UsageError, match="must start with http"):
        evaluate(Count(), "openai:toy", agent_options={"base_url": "127.0.0.1:8000"})


def test_a_reply_that_ran_out_of_tokens_is_counted_unless_it_had_acted():
    replies = iter(["Well", "2", "<do>up</do> and on and on", "<do>stop</do>"])
    result = run(lambda r: r.send(json.dumps({"choices": [choice(next(replies), "length")]}).encode()), limit=1)
    assert (result.summary.cutoffs, result.summary.success.mean) == (1, 1)
