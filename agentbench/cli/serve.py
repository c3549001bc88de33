"""`agentbench serve`."""

import ipaddress
import warnings
from typing import Annotated, Any

import typer

from agentbench.core.options import parse_pairs

_SETTINGS = "retriever, retriever_seed, noise, top_k, columns, encoding, or a limit such as max_queries; repeatable."


def command(
    corpus: Annotated[
        str, typer.Option(metavar="NAME_OR_PATH", help="wiki-18, builtin, or a file or folder of passages.")
    ],
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets in other machines.")] = "127.0.0.1",
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SETTINGS)] = None,
) -> None:
    """Serve a corpus as Search-R1's /retrieve, until Ctrl-C."""
    from agentbench.core.options import option
    from agentbench.envs.retrieval import Retriever
    from agentbench.envs.retrieval.bm25 import acceleration
    from agentbench.envs.searchqa.generate import builtin_corpus
    from agentbench.integrations import retrieve

    class Settings(retrieve.Limits):
        retriever: str = "bm25"
        retriever_seed: int = 0
        noise: float = option(0.0, ge=0, le=1)
        world_seed: int = option(0, ge=0)
        columns: Any = None
        encoding: str = "utf-8"

    chosen = Settings.parse("serve", parse_pairs("--set", settings))
    with retrieve.bind(host, port) as listener:
        passages = builtin_corpus(chosen.world_seed) if corpus == "builtin" else corpus
        retriever = Retriever(
            passages,
            backend=chosen.retriever,
            seed=chosen.retriever_seed,
            noise=chosen.noise,
            columns=chosen.columns,
            encoding=chosen.encoding,
        )
        if chosen.retriever == "bm25":
            acceleration.LOADER.expect_many_searches()
        app = retrieve.make_app(retriever, chosen)
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            warnings.warn("the server has no password: whoever reaches this port can read the corpus", stacklevel=1)
        shown = f"[{address}]" if ":" in address else address
        print(f"Serving {len(retriever):,} passages at http://{shown}:{port}/retrieve", flush=True)
        retrieve.run(app, listener)
