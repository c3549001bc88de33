import base64
import logging
import pickle
import threading
import traceback

import pydantic
import pytest

from agentbench import ServerError, UsageError
from agentbench.envs.retrieval import Hit, Retriever, remote
from tests.servers import serve

pytestmark = pytest.mark.usefixtures("no_waiting")


class Settings(pydantic.BaseModel):
    topk: int | None = None
    return_scores: bool = False


class Many(Settings):
    queries: list[str]


class One(Settings):
    query: str


def documents(request):
    body = request.json
    queries = body["queries"] if "queries" in body else [body["query"]]
    return [[{"id": rank, "contents": f'"T"\n{query}'} for rank in range(body["topk"])] for query in queries]


def answer(request, form):
    """Validate as FastAPI does for both real servers: by a pydantic model, and only a body that is declared as JSON."""
    if request.path.partition("?")[0] != "/retrieve":
        return request.send({"detail": "Not Found"}, 404)
    try:
        form.model_validate(request.json if request.headers["Content-Type"] == "application/json" else None)
    except pydantic.ValidationError as error:
        return request.send({"detail": error.errors(include_url=False)}, 422)
    if not request.json.get("return_scores"):
        return request.send(status=500)
    return request.send({"result": [[{"document": d, "score": 0.5} for d in found] for found in documents(request)]})


def search_r1(request):
    answer(request, Many)


def verl_agent(request):
    answer(request, One)


def test_verl_agents_server_gets_one_query_a_request_and_gives_the_same_hits():
    bodies, queries = [], ["a", "b", "a"]
    with serve(search_r1) as url:
        expected = Retriever(backend=url).search(queries, 2)
    with serve(lambda request: (bodies.append(request.json), verl_agent(request))) as url:
        retriever = Retriever(backend=url)
        assert retriever.search(queries, 2) == expected
        del bodies[:]
        retriever.search(["c", "d"], 2)
    assert bodies == [{"query": query, "topk": 2, "return_scores": True} for query in "cd"]


def test_the_form_follows_the_server_that_answers():
    running = []
    with serve(lambda request: running[-1](request)) as url:
        retriever = Retriever(backend=url)
        for server in (verl_agent, search_r1, verl_agent):
            running.append(server)
            assert [hits[0].text for hits in retriever.search(["a", "b"])] == ["a", "b"]


def test_a_server_that_takes_neither_form_is_asked_twice():
    seen = []
    with (
        serve(lambda request: (seen.append(1), request.send(status=422))) as url,
        pytest.raises(ServerError, match="answered 422 both to"),
    ):
        Retriever(backend=url).search(["a", "b", "c"])
    assert len(seen) == 2


def test_retry_after_is_honoured_up_to_a_bound(monkeypatch):
    waits, answers = [], iter(["7", "Thu, 01 Jan 1970 00:00:00 GMT", "9999"])
    monkeypatch.setattr("time.sleep", waits.append)
    with serve(lambda r: r.send(b"", 429, {"Retry-After": next(answers)})) as url, pytest.raises(ServerError):
        Retriever(backend=url).search(["q"])
    assert waits == [7, 0]


@pytest.mark.parametrize("path", ["", "/", "/retrieve"])
def test_search_r1_176_scores_are_always_asked_for(path):
    with serve(search_r1) as url:
        retriever = pickle.loads(pickle.dumps(Retriever(backend=url + path)))
        assert retriever.search(["Janáček \ud800"], 1) == [[Hit("0", '"T"', "Janáček \ud800", 0.5)]]
    assert not retriever.verifiable
    assert retriever.fingerprint == Retriever(backend=url).fingerprint


def test_search_r1_176_bare_documents_are_accepted():
    with serve(lambda request: request.send({"result": documents(request)})) as url:
        assert Retriever(backend=url).search(["q"], 2) == [[("0", '"T"', "q", 0.0), ("1", '"T"', "q", 0.0)]]


def test_queries_go_in_batches_and_come_back_in_order():
    sizes, queries = [], list(map(str, range(300)))
    with serve(lambda request: (sizes.append(len(request.json["queries"])), search_r1(request))) as url:
        assert [hits[0].text for hits in Retriever(backend=url).search(queries)] == queries
        assert Retriever(backend=url).search([]) == []
    assert sizes == [128, 128, 44]


def test_noise_applies_and_a_known_corpus_is_not_fetched(empty_cache, monkeypatch):
    with serve(search_r1) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        (hits,) = Retriever("wiki-18", backend=url, noise=1).search(["q"])
    assert [int(hit.id) >= 10 for hit in hits] == [True] * 3
    assert not empty_cache.exists()


def test_passing_failures_are_retried():
    failures = [
        lambda request: request.send(status=503),
        lambda request: request.send(b"{", 200, {"Content-Length": 9}),
    ]
    with serve(lambda request: (failures.pop() if failures else search_r1)(request)) as url:
        assert len(Retriever(backend=url).search(["q"])[0]) == 3


@pytest.mark.parametrize(("status", "tries"), [(500, 4), (404, 1), (307, 1)])
def test_retries_are_bounded(status, tries):
    seen = []
    with (
        serve(lambda request: (seen.append(1), request.send(status=status))) as url,
        pytest.raises(ServerError, match=f"answered {status}"),
    ):
        Retriever(backend=url).search(["q"])
    assert len(seen) == tries


def test_a_silent_server_times_out(monkeypatch):
    monkeypatch.setattr(remote, "ANSWER_SECONDS", 0.03)
    over = threading.Event()
    with serve(lambda request: over.wait(10)) as url:
        with pytest.raises(ServerError, match="ReadTimeout"):
            Retriever(backend=url).search(["q"])
        over.set()


@pytest.mark.parametrize(
    "body",
    [b"<html>", b"[" * 100_000, {"error": "busy"}, {"result": []}, {"result": [["busy"]]}, {"result": [[{"id": 1}]]}],
    ids=range(6),
)
def test_an_unusable_answer_is_an_error_and_never_a_hit(body):
    with serve(lambda request: request.send(body)) as url, pytest.raises(ServerError, match="unusable answer"):
        Retriever(backend=url).search(["q"])


def test_credentials_are_sent_but_never_shown(caplog):
    caplog.set_level(logging.INFO)
    seen = []
    with serve(lambda request: (seen.append(request), request.send(status=401))) as url:
        retriever = Retriever(backend=url.replace("//", "//me:hunter%402@") + "/retrieve?key=hunter3")
        with pytest.raises(ServerError) as caught:
            retriever.search(["q"])
    assert seen[0].headers["Authorization"] == "Basic " + base64.b64encode(b"me:hunter@2").decode()
    assert seen[0].path == "/retrieve?key=hunter3"
    assert "hunter" not in "".join([repr(retriever), *traceback.format_exception(caught.value)])
    assert "HTTP Request" in caplog.text
    assert "me:" not in caplog.text
    assert retriever.fingerprint == Retriever(backend=url).fingerprint


@pytest.mark.parametrize(
    "url", ["http://", "http://me:hunter/2@127.0.0.1", "http://me:1/hunter@127.0.0.1", "htp://me:hunter@127.0.0.1"]
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(UsageError, match="URL") as caught:
        Retriever(backend=url)
    assert "hunter" not in "".join(traceback.format_exception(caught.value))
