"""The built-in data: one encyclopedia of several fictional worlds, with each world's questions in one split."""

import functools

from agentbench.core.digest import digest
from agentbench.core.rng import Rng
from agentbench.envs.retrieval import Corpus, Retriever
from agentbench.envs.searchqa.generate.encyclopedia import Encyclopedia
from agentbench.envs.searchqa.generate.questions import QuestionSampler
from agentbench.envs.searchqa.generate.world import NameGenerator, World
from agentbench.envs.searchqa.splits import FORMAT, Split, stored_splits

WORLDS = {"train": range(3, 11), "dev": range(2, 3), "test": range(2)}
"""The numbers of each split's worlds."""
_ROUNDS_PER_WORLD = 40


def builtin_corpus(seed: int) -> Corpus:
    """Open the corpus that holds the passages of all worlds."""
    return Corpus.cached(digest("searchqa", FORMAT, seed), lambda: build_worlds(seed)[1].passages)


@functools.lru_cache(maxsize=12)
def builtin_split(seed: int, name: str) -> Split:
    """Return the tasks of a split, which are generated and cached the first time that they are asked for."""
    retriever = Retriever(builtin_corpus(seed))
    splits, _ = stored_splits(
        (seed, name, retriever.fingerprint), lambda: ({name: draw_split(seed, name, retriever)}, None)
    )
    return splits[name]


@functools.lru_cache(maxsize=1)
def build_worlds(seed: int) -> tuple[list[World], Encyclopedia]:
    """Generate every world, and the encyclopedia about them."""
    names, encyclopedia = NameGenerator(Rng("searchqa", seed, "names")), Encyclopedia()
    worlds = [World(Rng("searchqa", seed, "world", number), names) for number in range(sum(map(len, WORLDS.values())))]
    for number, world in enumerate(worlds):
        encyclopedia.add(world, Rng("searchqa", seed, "articles", number))
    return worlds, encyclopedia


def draw_split(seed: int, name: str, retriever: Retriever) -> Split:
    """Generate a split. Its worlds take turns to give a round of every type, so the first tasks are a fair sample."""
    worlds, encyclopedia = build_worlds(seed)
    samplers = [
        QuestionSampler(worlds[n], encyclopedia, retriever, Rng("searchqa", seed, "quiz", n)) for n in WORLDS[name]
    ]
    turns = zip(*(sampler.rounds(_ROUNDS_PER_WORLD) for sampler in samplers), strict=True)
    tasks = (task for turn in turns for one_round in turn for task in one_round)
    return Split.of(task._replace(id=f"{name}-{number:04}") for number, task in enumerate(tasks))
