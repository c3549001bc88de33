"""Search `agentbench serve` as Search-R1 and verl-agent do, and then play SearchQA through it.

Start the server first: `agentbench serve --corpus builtin`.
"""

import argparse

import gymnasium
import httpx

import agentbench

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url", nargs="?", default="http://127.0.0.1:8000/retrieve")
url = parser.parse_args().url

question, _ = gymnasium.make("agentbench/SearchQA-v0", split="test").reset(seed=0)
for client, asked in (("Search-R1", {"queries": [question]}), ("verl-agent", {"query": question})):
    answer = httpx.post(url, json={**asked, "topk": 3, "return_scores": True}).raise_for_status()
    (hits,) = answer.json()["result"]
    print(client, [hit["document"]["contents"].partition("\n")[0] for hit in hits])

run = agentbench.evaluate("searchqa", "heuristic", env_options={"retriever": url}, limit=20)
print(f"score {run.summary.score} on {run.summary.tasks} tasks")
