"""The requests and answers of Search-R1's `/retrieve`, apart from any server."""

import json
from typing import Any, NamedTuple

from agentbench.core.errors import brief
from agentbench.core.options import Options, option
from agentbench.envs.retrieval import Hit


class Limits(Options):
    """What a request may ask for."""

    top_k: int = option(3, ge=1)
    """The hits for each query when a request has no `topk`."""
    max_top_k: int = option(100, ge=1)
    """The largest `topk`."""
    max_queries: int = option(8192, ge=1)
    """The most queries in a request."""
    max_hits: int = option(100_000, ge=1)
    """The most that a request's queries times its `topk` may be."""
    max_query_characters: int = option(65_536, ge=1)
    """The longest query."""
    max_body_bytes: int = option(16 << 20, ge=1)
    """The largest request body."""

    def __post_init__(self) -> None:
        if self.top_k > self.max_top_k:
            raise ValueError(f"top_k is {self.top_k}, over max_top_k, {self.max_top_k}; raise that too")


class RequestError(Exception):
    """A request is wrong or beyond a limit."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Request(NamedTuple):
    """A checked request."""

    queries: list[str]
    k: int
    with_scores: bool


def require_within(limits: Limits, name: str, amount: int, what: str) -> None:
    """Refuse an amount that is over the limit of that name."""
    if amount > (limit := getattr(limits, name)):
        raise RequestError(413, f"{what} is over the limit of {limit:,}; ask for less, or raise the server's {name}")


def read_request(body: bytes, limits: Limits) -> Request:
    """Search-R1 sends a list of `queries`, and verl-agent one `query`. As there, other fields are ignored."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        raise RequestError(400, 'the body is not valid JSON; send one like {"queries": ["a question"]}') from None
    if not isinstance(fields, dict):
        raise RequestError(422, f"the body must be a JSON object, not {_shown(fields)}")
    queries, query, k, with_scores = map(fields.get, ("queries", "query", "topk", "return_scores"))
    if (queries is None) == (query is None):
        raise RequestError(422, 'give either "queries", a list of strings, or "query", a string')
    if queries is None:
        queries = [query]
    if not isinstance(queries, list):
        raise RequestError(422, f'"queries" must be a list of strings, not {_shown(queries)}')
    require_within(limits, "max_queries", len(queries), f"the number of queries, {len(queries):,},")
    for number, each in enumerate(queries):
        if not isinstance(each, str):
            raise RequestError(422, f"query {number} must be a string, not {_shown(each)}")
        require_within(limits, "max_query_characters", len(each), f"the length of query {number}")
    if with_scores not in (None, True, False):
        raise RequestError(422, f'"return_scores" must be true or false, not {_shown(with_scores)}')
    k = _whole(k) or limits.top_k
    require_within(limits, "max_top_k", k, '"topk"')
    require_within(limits, "max_hits", k * len(queries), f'the number of queries times "topk", {k * len(queries):,},')
    return Request(queries, k, bool(with_scores))


def _whole(k: object) -> int:
    """Search-R1's server also takes 3.0 and "3", which configuration files produce."""
    if k is None:
        return 0
    if (isinstance(k, float) and k.is_integer()) or (isinstance(k, str) and k.isdecimal() and len(k) < 20):
        k = int(k)
    if type(k) is not int or k < 0:
        raise RequestError(422, f'"topk" must be a whole number, or 0 for the default, not {_shown(k)}')
    return min(k, 1 << 62)


def _shown(value: object) -> str:
    return {list: "a list", dict: "an object", type(None): "null"}.get(type(value)) or brief(value)


def write_answer(rankings: list[list[Hit]], with_scores: bool) -> bytes:
    """A list of documents for each query. It is in ASCII, so that even half of a surrogate pair arrives."""

    def item(hit: Hit) -> dict[str, Any]:
        title = hit.title.replace("\n", " ")  # Clients split `contents` at its first line feed.
        document = {"id": hit.id, "contents": f"{title}\n{hit.text}"}
        return {"document": document, "score": hit.score} if with_scores else document

    return json.dumps({"result": [list(map(item, hits)) for hits in rankings]}, separators=(",", ":")).encode()
