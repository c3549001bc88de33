"""Other BM25 engines, each on one thread. `build` fills a folder, and `load` gives a search for the top 3.

They return the numbers of passages and fetch no text, which ours does.
"""

import pickle

from agentbench.envs.retrieval.analysis.english import STOPWORDS
from agentbench.envs.retrieval.bm25.scoring import K1, B


class Bm25s:
    """With its C stemmer, its reusable tokenizer, the index in memory, no progress bars and no thread pool."""

    def __init__(self, backend):
        self.backend = backend

    def tokenizer(self):
        import bm25s
        import Stemmer

        return bm25s.tokenization.Tokenizer(stopwords="en", stemmer=Stemmer.Stemmer("porter"))

    def build(self, folder, texts):
        import bm25s

        tokenizer, model = self.tokenizer(), bm25s.BM25(k1=K1, b=B, method="lucene", backend=self.backend)
        terms = list(tokenizer.streaming_tokenize(texts))
        model.index(tokenizer.to_tokenized_tuple(terms), show_progress=False)
        model.save(folder, show_progress=False)
        words = tokenizer.word_to_id, tokenizer.word_to_stem, tokenizer.stem_to_sid
        (folder / "words.pickle").write_bytes(pickle.dumps(words))

    def load(self, folder):
        import bm25s

        tokenizer, model = self.tokenizer(), bm25s.BM25.load(folder, show_progress=False)
        words = pickle.loads((folder / "words.pickle").read_bytes())
        tokenizer.word_to_id, tokenizer.word_to_stem, tokenizer.stem_to_sid = words
        assert model.backend == self.backend

        def search(queries):
            terms = list(tokenizer.streaming_tokenize(queries, update_vocab=False))
            options = {"show_progress": False, "n_threads": 0, "backend_selection": self.backend}
            return model.retrieve(terms, k=3, return_as="documents", **options).tolist()

        return search


class Tantivy:
    """One segment without positions or stored text, and no count of matches, so that it can skip blocks."""

    def analyser(self):
        from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

        steps = TextAnalyzerBuilder(Tokenizer.simple()).filter(Filter.lowercase()).filter(Filter.ascii_fold())
        return steps.filter(Filter.custom_stopword(sorted(STOPWORDS))).filter(Filter.stemmer("english")).build()

    def build(self, folder, texts):
        import tantivy

        schema = tantivy.SchemaBuilder().add_text_field("text", tokenizer_name="english", index_option="freq").build()
        index = tantivy.Index(schema, str(folder))
        index.register_tokenizer("english", self.analyser())
        writer = index.writer(heap_size=3_000_000_000, num_threads=1)
        for text in texts:
            document = tantivy.Document()
            document.add_text("text", text)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()

    def load(self, folder):
        from tantivy import Index, Occur, Query

        index, analyse = Index.open(str(folder)), self.analyser().analyze
        schema, searcher = index.schema, index.searcher()
        assert searcher.num_segments == 1  # So a document's address is its number.

        def top(query):
            terms = [(Occur.Should, Query.term_query(schema, "text", term, "freq")) for term in analyse(query)]
            return [address.doc for _, address in searcher.search(Query.boolean_query(terms), 3, count=False).hits]

        return lambda queries: list(map(top, queries))


class RankBm25:
    """It keeps nothing on disk, so it is built as it is loaded."""

    def build(self, folder, texts):
        (folder / "texts.pickle").write_bytes(pickle.dumps(list(texts)))

    def load(self, folder):
        import bm25s
        import Stemmer
        from rank_bm25 import BM25Okapi

        options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("porter"), "return_ids": False, "show_progress": False}
        texts = pickle.loads((folder / "texts.pickle").read_bytes())
        model, numbers = BM25Okapi(bm25s.tokenize(texts, **options), k1=K1, b=B), range(len(texts))
        return lambda queries: [model.get_top_n(terms, numbers, 3) for terms in bm25s.tokenize(queries, **options)]


RIVALS = {"bm25s-numba": Bm25s("numba"), "bm25s-numpy": Bm25s("numpy"), "tantivy": Tantivy(), "rank-bm25": RankBm25()}
