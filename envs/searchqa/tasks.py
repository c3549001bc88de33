"""Selecting the tasks and passages that `data` and `split` name. A process loads each file once."""

from pathlib import Path

from agentbench.core.digest import digest
from agentbench.core.errors import UsageError
from agentbench.core.memo import Memo
from agentbench.core.splits import select_splits
from agentbench.data.archives import list_files
from agentbench.data.cache import path_digest
from agentbench.data.download import fetch
from agentbench.envs.retrieval import Corpus
from agentbench.envs.searchqa.generate import WORLDS, builtin_corpus, builtin_split
from agentbench.envs.searchqa.loading.pool import pooled_corpus
from agentbench.envs.searchqa.loading.reading import WHOLE, ReadOptions, read_splits
from agentbench.envs.searchqa.options import SearchQAOptions
from agentbench.envs.searchqa.sources import BENCHMARKS, benchmark_file
from agentbench.envs.searchqa.splits import LoadedSplits, Split, stored_splits

_STORE_FROM_BYTES = 2 << 20
_KEPT_IN_MEMORY = 16

loaded_files = Memo[LoadedSplits](_KEPT_IN_MEMORY)


def load_tasks(options: SearchQAOptions) -> list[Split]:
    """Load the selected splits, in order."""
    data, split = options.data, options.split
    if data == "builtin":
        return [builtin_split(options.world_seed, name) for name in select_splits(split, WORLDS)]
    if data in BENCHMARKS:
        files = [fetch(benchmark_file(data, name)) for name in select_splits(split, BENCHMARKS[data][1])]
        return [part for file in files for part in _load(file, _read_options(options))[0].values()]
    path = Path(data)
    splits, summary = _load(path, _read_options(options))
    if summary:
        summary.announce(path)
    if WHOLE in splits:
        return [splits[WHOLE]]
    try:
        return [splits[name] for name in select_splits(split, splits)]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def require_own_corpus(data: str) -> None:
    """Refuse a benchmark that is given no corpus, before anything is fetched."""
    if data in BENCHMARKS:
        raise UsageError(
            f'{data} needs passages to search; set corpus to "wiki-18" (a 5 GB download, as in the papers) or to a '
            "file of passages, or set retriever to the URL of a server"
        )


def own_corpus(options: SearchQAOptions) -> Corpus:
    """Open the passages that come with the data."""
    if options.data == "builtin":
        return builtin_corpus(options.world_seed)
    return pooled_corpus(Path(options.data), _read_options(options))


def _read_options(options: SearchQAOptions) -> ReadOptions:
    roles = ("question", "gold", "id", *(("title", "text") if options.corpus is None else ()))
    columns = {role: names for role, names in (options.columns or {}).items() if role in roles}
    return ReadOptions(columns, options.encoding, options.gold_separator)


def _load(path: Path, read_options: ReadOptions) -> LoadedSplits:
    key = digest(path_digest(path), path.is_dir(), *read_options)

    def load() -> LoadedSplits:
        large = sum(file.stat().st_size for file in list_files(path)) >= _STORE_FROM_BYTES
        return stored_splits(key, lambda: read_splits(path, read_options)) if large else read_splits(path, read_options)

    return loaded_files.get(key, load)
