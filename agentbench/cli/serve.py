"""`agentbench serve`."""

from typing import Annotated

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
    from agentbench.integrations.retrieve import serve

    serve(corpus, parse_pairs("--set", settings), host=host, port=port)
