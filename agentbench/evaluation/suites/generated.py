"""The suites that need no download. They are frozen: a change needs a new version, and the old one stays."""

from agentbench.evaluation.suites.shapes import Panel, Suite

# Those of the test splits with default arguments.
_FINGERPRINTS = {
    "SearchQA": "d4e9f8b8a59385bd8608be70b23a45718de7478b4236358ec321a4604c05aa30",
    "TextCraft": "787d091eec47eb87fb0280925214b6b768cf31a7f35337a33b0116213a0e1148",
    "ALFWorld": "19486a9325bb62dbcc4213cb1e9d0ec7592d3dbc27fb5269ab3bdbebadc6a8ab",
    "WebShop": "55ab0eb0d4ff0038a737febc5c3f81652ac62e885018a5bd004cd6870a7d903f",
    "Orienteering": "f7a62a94beb2bbdab56bc1cf105191dfaf3a93d400b2f7f8b6dc5fd856de9754",
    "PCTSP": "197348936665fa3260efefdfdbf902a82c0318736723dfa2b7720967cff8a088",
    "StochasticPCTSP": "12d7f9af0023bee49d1504efde676024036feed94fac02207b512643a965a0ce",
    "Knapsack": "ffd26f8fc5566ebca1b80d0ea4d26aa90794ce180ffaa6400b731257792b7348",
    "MetaPointMaze": "3296d7e9c1a3026cfe0427f6b28cc0a00d19824a0210e697ce84ff4621f7fee9",
}


def _panels(**sizes: int) -> tuple[Panel, ...]:
    return tuple(
        Panel(name=name.lower(), env=f"agentbench/{name}-v0", tasks=tasks, fingerprint=_FINGERPRINTS[name])
        for name, tasks in sizes.items()
    )


_TEXT = _panels(SearchQA=800, TextCraft=100, ALFWorld=134, WebShop=500)
_COMBINATORIAL = _panels(Orienteering=200, PCTSP=200, StochasticPCTSP=200, Knapsack=200)
_META = _panels(MetaPointMaze=100)
_CORE = (*_TEXT, *_COMBINATORIAL, *_META)

SUITES = (
    Suite(
        name="core",
        summary="Every environment of the base install",
        panels=_CORE,
        parts=("text-v0", "combinatorial-v0", "meta-v0"),
        builtin=True,
    ),
    Suite(name="text", summary="The part of core that a language model can play", panels=_TEXT, builtin=True),
    Suite(name="combinatorial", summary="The routing and packing part of core", panels=_COMBINATORIAL, builtin=True),
    Suite(name="meta", summary="The part of core that asks for adaptation", panels=_META, builtin=True),
    Suite(
        name="smoke",
        summary="A few tasks of each panel of core, to try an agent or an install",
        panels=tuple(panel.model_copy(update={"tasks": 4}) for panel in _CORE),
        builtin=True,
    ),
)
