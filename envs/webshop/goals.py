"""A catalogue's goals and true prices, mapped from the cache. A goal is assembled only when it is asked for."""

import array
import bisect
import json
import math
import random
from collections.abc import Hashable, MutableSequence, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from agentbench.core.digest import digest
from agentbench.core.errors import DataError
from agentbench.core.progress import progress
from agentbench.core.splits import STANDARD
from agentbench.data.cache import cached_folder, sha256_file
from agentbench.envs.retrieval.records import Records, append_array, append_records, map_array, open_mapped
from agentbench.envs.webshop import generate
from agentbench.envs.webshop.catalogue import Catalogue
from agentbench.envs.webshop.product import Goal, Product

NO_CAP = 1_000_000.0
TEST_GOALS, DEV_GOALS = 500, 1000

_FORMAT = 1
_SHUFFLE_SEED = 233
_CAPS = tuple(float(cap) for cap in range(10, 1000, 10))
_MAX_GOALS = 1 << 28


class Goals(Hashable, Protocol):
    """All goals of one kind, by their position in upstream's list: test goals, then dev goals, then the rest."""

    digest: str
    prices: NDArray[np.float64]
    """Each product's true price."""
    splits: dict[str, range]
    """The positions of each split under upstream's rules."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int) -> Goal: ...


class DrawnGoals:
    """The goals that upstream derives from a catalogue's instructions.

    Goals are numbered by instruction, and within an instruction by their combination of options. The cache holds only
    each instruction's price cap and first goal number, and the shuffled list of goal numbers.
    """

    def __init__(self, catalogue: Catalogue, kind: str, folder: Path) -> None:
        self._catalogue, self._human = catalogue, kind == "human"
        self._instructions = catalogue.instructions(kind)
        self._caps = map_array(folder / "caps.bin", np.float64)
        self.digest = folder.name
        self.prices = map_array(folder / "prices.bin", np.float64)
        self.starts = map_array(folder / "starts.bin", np.int64)
        """The number of each instruction's first goal, followed by the total number of goals."""
        self.order = map_array(folder / "order.bin", np.uint32)
        """The number of the goal at each position."""
        positions, held_out = range(len(self.order)), TEST_GOALS + DEV_GOALS
        self.splits = {
            "test": positions[:TEST_GOALS],
            "dev": positions[TEST_GOALS:held_out],
            "train": positions[held_out:],
        }

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, position: int) -> Goal:
        return self.numbered(int(self.order[position]))

    def numbered(self, number: int) -> Goal:
        """Assemble a goal from its number, which is its position before the shuffle."""
        index = int(self.starts.searchsorted(number, "right")) - 1
        instruction, cap = self._instructions[index], float(self._caps[index])
        if self._human:
            options, text = tuple(("", value) for value in instruction.options), instruction.text.strip(".")
        else:
            options = _combination(self._catalogue[instruction.product], number - int(self.starts[index]))
            named = ", and ".join(f"{group}: {value}" for group, value in options)
            text = f"{instruction.text} with {named}" if options else instruction.text
        if cap != NO_CAP:
            text += f", and price lower than {cap:.2f} dollars"
        return Goal(instruction.product, text, instruction.attributes, options, cap)


class GeneratedGoals:
    """The goals of the built-in shop."""

    def __init__(self, catalogue: Catalogue, folder: Path) -> None:
        self._records = Records(folder / "goals.bin")
        about = json.loads((folder / "about.json").read_bytes())
        self.digest: str = about["digest"]
        self.prices = catalogue.pricing[:, 0]
        self.splits = {name: range(*ends) for name, ends in about["splits"].items()}

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, position: int) -> Goal:
        product, text, attributes, options, cap = json.loads(self._records[position])
        return Goal(product, text, tuple(attributes), tuple((group, value) for group, value in options), cap)


def drawn_goals(catalogue: Catalogue, kind: str, world_seed: int) -> DrawnGoals:
    """Open the goals that upstream draws if `random.seed(world_seed)` is called before it loads the catalogue."""
    key = digest("drawn", catalogue.digest_with(kind), kind, world_seed)
    folder = cached_folder(f"webshop-goals-{_FORMAT}", key, lambda draft: _draw(draft, catalogue, kind, world_seed))
    return open_mapped(folder, lambda: DrawnGoals(catalogue, kind, folder))


def generated_goals(catalogue: Catalogue, kind: str, world_seed: int) -> GeneratedGoals:
    """Open the goals of the built-in shop. `catalogue` must be the one generated from the same seed."""
    key = digest("generated", generate.VERSION, catalogue.digest, kind, world_seed)
    folder = cached_folder(f"webshop-goals-{_FORMAT}", key, lambda draft: _generate(draft, kind, world_seed))
    return open_mapped(folder, lambda: GeneratedGoals(catalogue, folder))


def _combination(product: Product, number: int) -> tuple[tuple[str, str], ...]:
    """Decode a combination's number as one value for each group. Groups go by name, and the last varies fastest."""
    chosen = []
    for group, values in sorted(product.options, reverse=True):
        number, place = divmod(number, len(values))
        chosen.append((group, values[place]))
    return tuple(reversed(chosen))


def _draw(folder: Path, catalogue: Catalogue, kind: str, world_seed: int) -> None:
    rng = UpstreamRandom(world_seed)
    prices = catalogue.pricing[:, 0].copy()
    for number in np.flatnonzero(~np.isnan(catalogue.pricing[:, 1])):
        prices[number] = rng.uniform(*catalogue.pricing[number].tolist())
    caps, starts = array.array("d"), array.array("q", [0])
    instructions = catalogue.instructions(kind)
    with progress("Drawing goals", total=len(instructions), unit="instruction") as bar:
        for instruction in instructions:
            first = bisect.bisect_right(_CAPS, prices[instruction.product])
            above = _CAPS[first : first + 4]
            caps.append(max(rng.two_of(above)) if len(above) >= 2 else NO_CAP)
            groups = () if kind == "human" else catalogue[instruction.product].options
            if (count := starts[-1] + math.prod(len(values) for _, values in groups)) > _MAX_GOALS:
                asin = catalogue[instruction.product].asin
                raise DataError(f"the options of {asin} take the catalogue over {_MAX_GOALS:,} goals; set goals=human")
            starts.append(count)
            bar.update(1)
    order = array.array("I", range(starts[-1]))
    UpstreamRandom(_SHUFFLE_SEED).shuffle(order)
    append_array(folder / "prices.bin", prices, np.float64)
    append_array(folder / "caps.bin", caps, np.float64)
    append_array(folder / "starts.bin", starts, np.int64)
    append_array(folder / "order.bin", order, np.uint32)


def _generate(folder: Path, kind: str, world_seed: int) -> None:
    by_split = generate.goals(world_seed, kind)
    splits, count = {}, 0
    for name in reversed(STANDARD):
        append_records(folder / "goals.bin", (json.dumps(goal).encode() for goal in by_split[name]))
        splits[name] = (count, count := count + len(by_split[name]))
    about = {"digest": digest(sha256_file(folder / "goals.bin"), splits), "splits": splits}
    (folder / "about.json").write_text(json.dumps(about), "ascii")


class UpstreamRandom:
    """Reproduces what the `random` module drew in upstream's version of Python.

    Python promises only that a seed keeps its raw stream, so the algorithms on top of that stream are written out here.
    """

    def __init__(self, seed: int) -> None:
        self._stream = random.Random(seed)

    def uniform(self, first: float, second: float) -> float:
        """Draw a number between two ends, which may come in either order."""
        return first + (second - first) * self._stream.random()

    def two_of(self, items: Sequence[float]) -> tuple[float, float]:
        """Draw as `random.sample(items, 2)` does from a short list."""
        first, second = self._below(len(items)), self._below(len(items) - 1)
        return items[first], items[-1 if second == first else second]

    def shuffle(self, items: MutableSequence[int]) -> None:
        """Shuffle in place."""
        below = self._below
        for place in range(len(items) - 1, 0, -1):
            other = below(place + 1)
            items[place], items[other] = items[other], items[place]

    def _below(self, count: int) -> int:
        width = count.bit_length()
        while (drawn := self._stream.getrandbits(width)) >= count:
            pass
        return drawn
