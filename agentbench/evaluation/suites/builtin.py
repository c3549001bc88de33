"""The built-in suites. They are frozen: a change needs a new version, and the old one stays."""

from typing import Any

from agentbench.core.errors import UsageError, brief, suggest
from agentbench.evaluation.suites.suite import Panel, Suite

# The suites that need no download. These are the fingerprints of the test splits with default arguments.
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

GENERATED_SUITES = (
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
        name="long-maze",
        summary="The held-out cells of the long maze, in trials of 100 attempts",
        panels=(
            Panel(
                name="long-maze",
                env="agentbench/MetaPointMaze-v0",
                arguments={"maze": "long"},
                split_size=20,
                fingerprint="01038d70f773b9d563afddd26f8bb45efdce9105386f5dabd884f2772cc7c0fa",
            ),
        ),
        builtin=True,
    ),
    Suite(
        name="smoke",
        summary="A few tasks of each panel of core, to try an agent or an install",
        panels=tuple(panel.model_copy(update={"tasks": 4}) for panel in _CORE),
        builtin=True,
    ),
)


# The suites on published data.
_QA_SETS = {
    "nq": ("test", 3_610),
    "triviaqa": ("test", 11_313),
    "popqa": ("test", 14_267),
    "hotpotqa": ("dev", 7_405),
    "2wikimultihopqa": ("dev", 12_576),
    "musique": ("dev", 2_417),
    "bamboogle": ("test", 125),
}
_QA_DIFFERENCES = (
    "The instruction and the reminder after an invalid reply are in other words, unless the data has a prompt column.",
    "Observations are not cut at 500 tokens, nor the context at 4,096.",
    "Only the agent's own answer is graded. Upstream grades silence as the example answer in its prompt.",
)


_SEARCH_R1: dict[str, Any] = {
    "chat": {"layout": "continue", "window": None, "template": "{observation}"},
    "decoding": {"temperature": 0.0, "max_tokens": 500},
}
_FOUR_TURNS: dict[str, Any] = {"decoding": {"temperature": 0.0, "max_tokens": 512}}
_FOUR_TURNS_DIFFERENCES = (
    "The chat is the agent's own. A policy brings that of its training; give others chat=verl-agent or chat=hpo.",
    "All questions are played. HPO's code plays 1,000 of each set, and all of Bamboogle.",
)
_BM25: dict[str, Any] = {"locations": ("data", "corpus"), "corpus_size": 21_015_324}
_NOT_E5 = "The retriever is BM25, not E5, so scores do not compare with the paper's."
_SERVER: dict[str, Any] = {"locations": ("data", "retriever"), "verifiable": False}
_UNCHECKED_SERVER = "Nothing checks that the server runs E5 over wiki-18."


def _qa_panels(max_turns: int, **fields: Any) -> tuple[Panel, ...]:
    return tuple(
        Panel(
            name=name,
            env="agentbench/SearchQA-v0",
            arguments={"data": name, "split": split, "corpus": "wiki-18", "max_turns": max_turns, "top_k": 3},
            split_size=size,
            **fields,
        )
        for name, (split, size) in _QA_SETS.items()
    )


_VERL_AGENT: dict[str, Any] = {
    "chat": {"layout": "rebuild", "window": 2},
    "decoding": {"temperature": 0.4, "top_p": 1.0, "max_tokens": 512},
    "locations": ("data",),
}
_VERL_AGENT_DIFFERENCES = (
    "Without chat=verl-agent, the prompt is in other words, actions keep their case, and untagged replies are tried.",
    "The prompt is not limited in tokens, unless the agent sets a context.",
)
_ALFWORLD_SPLITS = {
    "valid_seen": (140, "b369baebbe3e140ffc99fc1388b25eae4734461322cad43abab243c48d4c4b39"),
    "valid_unseen": (134, "d89b959bcd0b4698a26636e2485c739f46a2f6ec2eedff740223d87ca039c7a6"),
}

_ROUTING = {
    ("Orienteering", 20): "f7a62a94beb2bbdab56bc1cf105191dfaf3a93d400b2f7f8b6dc5fd856de9754",
    ("Orienteering", 50): "11a29ed80df93c3e2fbae0d9d23d9feb95d4d3939402812612894004c5176450",
    ("Orienteering", 100): "87710b5ac88fcf6a51ef757bfe0131abaa410b4c881a9c842dd16e655284ac3d",
    ("PCTSP", 20): "197348936665fa3260efefdfdbf902a82c0318736723dfa2b7720967cff8a088",
    ("PCTSP", 50): "f837fb5121368a2541ad20388c8bcbc5945597e92761b4fb586d8983751c69b9",
    ("PCTSP", 100): "31070b78bf9c6008320ad6beb4aac062721a2a88a90dc5de27e6706593134e6b",
    ("StochasticPCTSP", 20): "12d7f9af0023bee49d1504efde676024036feed94fac02207b512643a965a0ce",
    ("StochasticPCTSP", 50): "c4ceac1ce3747ca3ce6b4579223f0e60ec00e94834bd2c85d6bdd76399c2b894",
    ("StochasticPCTSP", 100): "eb93f0a4f7348afb43af029b25b2bab867339909ccd85e6d231bcbd137229e46",
}
_LARGE_ROUTING = {
    ("Orienteering", 500): "f95a40b379ddd9e08f51d6e06cd0c2b6f2811c3fbaafcac080586cd949dde03b",
    ("Orienteering", 1000): "889c65b4f6ca204576a764423f1b7ba2018a265458b3045bfd5795545c1402a5",
    ("Orienteering", 2000): "58d2fa5fa012ba3aed5c403b29a53d62b531579ceb53d87288e4419bc3184f21",
    ("PCTSP", 500): "a993500cc63a4e93b210efe9be3437157b86924b6cd62914edc9001381954f52",
    ("PCTSP", 1000): "b18b137d0f484a8fd947db87be3bea78abd6cdadff96199bf8f5d324f6d98516",
    ("PCTSP", 2000): "b7778cd175225b73a5a6fa48f0c002aad32ba21c5972c535ccfd9e493e2a5316",
    ("StochasticPCTSP", 500): "ac1bd7ddf0ce12b0706b9945eb07e97e995d4b4c9184c9101ea110f44b443450",
    ("StochasticPCTSP", 1000): "3338bf0b206ceb15dc6f2528cad7e696566224126238794fa39415324812eb6c",
    ("StochasticPCTSP", 2000): "ae1aeea9bdea4d5e4077230f4d591ec9c2b912c8845b7b58b04188c6ef85ed76",
}
_METAWORLD_IDS = {
    "ML10": "c33257aafac765bdc95b6d4ff5e076b4f928c1781a469f2435861d694f78b4fc",
    "ML45": "663a3fb900a99956a7f93e46fde1d8f38fb71fbd338f026652a919a18ddbd06b",
}


def _routing_panels(fingerprints: dict[tuple[str, int], str], split_size: int) -> tuple[Panel, ...]:
    return tuple(
        Panel(
            name=f"{name.lower()}-{size}",
            env=f"agentbench/{name}-v0",
            arguments={"size": size},
            split_size=split_size,
            fingerprint=fingerprint,
        )
        for (name, size), fingerprint in fingerprints.items()
    )


def _metaworld_panels(protocol: str) -> tuple[Panel, ...]:
    return tuple(
        Panel(
            name=name.lower(),
            env=f"agentbench/MetaWorld{name}-v0",
            arguments={"protocol": protocol},
            split_size=250,
            split_ids=ids,
            verifiable=False,
        )
        for name, ids in _METAWORLD_IDS.items()
    )


PUBLISHED_SUITES = (
    Suite(
        name="search-r1",
        summary="Seven QA sets over Wikipedia of 2018, searched with BM25",
        panels=_qa_panels(5, **_SEARCH_R1, **_BM25),
        mean=True,
        protocol="Search-R1",
        differences=(_NOT_E5, *_QA_DIFFERENCES),
        builtin=True,
    ),
    Suite(
        name="search-r1-e5",
        summary="The same, searched by your own Search-R1 server with E5",
        panels=_qa_panels(5, **_SEARCH_R1, **_SERVER),
        mean=True,
        protocol="Search-R1",
        differences=(_UNCHECKED_SERVER, *_QA_DIFFERENCES),
        builtin=True,
    ),
    Suite(
        name="search-4-turns",
        summary="The same seven sets in the four turns of HPO and AgentOPSD, searched with BM25",
        panels=_qa_panels(4, **_FOUR_TURNS, **_BM25),
        mean=True,
        protocol="HPO and AgentOPSD",
        differences=(_NOT_E5, *_FOUR_TURNS_DIFFERENCES),
        builtin=True,
    ),
    Suite(
        name="search-4-turns-e5",
        summary="The same, searched by your own Search-R1 server with E5",
        panels=_qa_panels(4, **_FOUR_TURNS, **_SERVER),
        mean=True,
        protocol="HPO and AgentOPSD",
        differences=(_UNCHECKED_SERVER, *_FOUR_TURNS_DIFFERENCES),
        builtin=True,
    ),
    Suite(
        name="alfworld-official",
        summary="ALFWorld's 140 seen and 134 unseen games",
        panels=tuple(
            Panel(
                name=split,
                env="agentbench/ALFWorld-v0",
                arguments={"data": "official", "split": split, "dialect": "move", "max_turns": 50},
                split_size=size,
                split_ids=ids,
                **_VERL_AGENT,
            )
            for split, (size, ids) in _ALFWORLD_SPLITS.items()
        ),
        protocol="verl-agent",
        differences=(
            "Each game is played once. Upstream draws 128 from the seen games, so that some repeat.",
            *_VERL_AGENT_DIFFERENCES,
        ),
        builtin=True,
    ),
    Suite(
        name="webshop-official",
        summary="The 500 test goals of WebShop's 1,000 products",
        panels=(
            Panel(
                name="webshop",
                env="agentbench/WebShop-v0",
                arguments={"data": "small", "goals": "synthetic", "observation": "text", "max_turns": 15},
                split_size=500,
                fingerprint="3b769aaa0a03bfb5a0d92840e6ddb62cbee60afc1ae0c871487184310d75b52c",
                **_VERL_AGENT,
            ),
        ),
        protocol="verl-agent",
        differences=(
            "Each goal of WebShop's own test split is played once. Upstream shuffles anew for each of 128 workers.",
            "A rule finds the nouns of titles, where upstream runs spaCy; that changes a few rewards.",
            "Without chat=verl-agent, pages are shown whole, with the instruction.",
            *_VERL_AGENT_DIFFERENCES,
        ),
        builtin=True,
    ),
    Suite(
        name="routing",
        summary="The routing test sets of Kool et al. (2019), at 20, 50 and 100 nodes",
        panels=_routing_panels(_ROUTING, 10_000),
        builtin=True,
    ),
    Suite(
        name="routing-large",
        summary="Generated routing test sets at 500, 1,000 and 2,000 nodes",
        panels=_routing_panels(_LARGE_ROUTING, 128),
        builtin=True,
    ),
    Suite(
        name="metaworld",
        summary="The held-out families of ML10 and ML45, with the goal hidden",
        panels=_metaworld_panels("official"),
        builtin=True,
    ),
    Suite(
        name="metaworld-metta",
        summary="The same as METTA plays them, with the goal shown",
        panels=_metaworld_panels("metta"),
        builtin=True,
    ),
    Suite(
        name="ml10-short",
        summary="50 trials of ML10's held-out families, of 5 attempts with the goal shown",
        panels=(
            Panel(
                name="ml10",
                env="agentbench/MetaWorldML10-v0",
                arguments={"protocol": "metta", "episodes": 5},
                tasks=50,
                split_size=250,
                split_ids=_METAWORLD_IDS["ML10"],
                verifiable=False,
            ),
        ),
        builtin=True,
    ),
)


def list_suites() -> list[Suite]:
    """Every built-in suite. Of two versions, the older comes first."""
    return [*GENERATED_SUITES, *PUBLISHED_SUITES]


def builtin_suite(name: str) -> Suite:
    """The built-in suite with exactly this id, such as `core-v0`. No file is read, so the id may be untrusted."""
    suites = {suite.id: suite for suite in list_suites()}
    if name not in suites:
        raise UsageError(f"no built-in suite {brief(name)}; {suggest(name[:100], suites)}")
    return suites[name]


def find_builtin(name: str) -> Suite | None:
    """The built-in suite with an id or a name, in any case. Without a version it is the latest."""
    return next((suite for suite in reversed(list_suites()) if name.lower() in (suite.name, suite.id)), None)
