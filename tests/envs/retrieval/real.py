"""Passages and questions pooled from the real data."""

import json
import lzma


def rows(folder, name):
    text = lzma.decompress((folder / "searchqa" / f"{name}.xz").read_bytes()).decode()
    return [json.loads(line) for line in text.split("\n") if line] if name.endswith(".jsonl") else json.loads(text)


def pooled(folder):
    """The distinct (title, text) pairs of the files that carry passages, and those files' questions."""
    passages, questions = [], []

    def add(name, carried):
        for row in rows(folder, name):
            questions.append(row["question"])
            passages.extend(carried(row))

    add("nq-open-oracle.jsonl", lambda row: [(item["title"], item["text"]) for item in row["ctxs"]])
    add("popqa-1000.json", lambda row: [(item["title"], item["text"]) for item in row["paragraphs"]])
    add("hotpotqa-train-sample.json", lambda row: [(title, "".join(parts)) for title, parts in row["context"]])
    add(
        "musique-train-sample.json", lambda row: [(item["title"], item["paragraph_text"]) for item in row["paragraphs"]]
    )
    add("triviaqa-retrievalqa.jsonl", lambda row: [(item["title"], item["text"]) for item in row["context"]])
    add("2wiki-dev-qa-covered.json", lambda row: [])
    for row in rows(folder, "wiki18-e5-hotpotqa.jsonl"):
        questions.append(row["query"])
        passages += [tuple(contents.split("\n", 1)) for _, contents in row["context"]]
    passages += [(row["title"], row["text"]) for row in rows(folder, "2wiki-corpus.json")]
    for article in rows(folder, "squad-xquad-en.json")["data"]:
        for paragraph in article["paragraphs"]:
            passages.append((article["title"], paragraph["context"]))
            questions.extend(item["question"] for item in paragraph["qas"])
    return list(dict.fromkeys(passages)), list(dict.fromkeys(questions))
