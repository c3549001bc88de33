import hashlib

import numpy as np
import pytest

from agentbench import UsageError
from agentbench.baselines.credit.embedding import make_embedder

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PROMPT = " ".join(f"craft {n} item{n} using {n + 1} item{n + 1}" for n in range(200))
ENDS = ["get 2 oak logs\nGot 2 oak logs", "get 3 oak logs\nGot 3 oak logs", "inventory\nYou are not carrying anything"]


def tells_turns_apart(embed, least):
    first, near, far = vectors = embed([f"{PROMPT}\n{end}" for end in ENDS])
    assert vectors.dtype == np.float64
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert 0 < np.linalg.norm(first - near) < np.linalg.norm(first - far)
    assert np.linalg.norm(first - far) > least
    assert embed([f"Another start. {PROMPT}\n{ENDS[0]}"])[0] == pytest.approx(first, abs=1e-5)


def ignores_its_batch(embed):
    texts = ["go north", "", "\ud800 é 中", "north go", PROMPT, "go north"]
    vectors = embed(texts)
    assert vectors == pytest.approx(np.concatenate([embed([text]) for text in texts]), abs=1e-5)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert np.linalg.norm(vectors[0] - vectors[3]) > 0.01
    assert embed([]).shape == (0, vectors.shape[1])


def test_hashed_tells_turns_apart_behind_a_long_prompt():
    tells_turns_apart(make_embedder("hashed"), 0.4)


def test_hashed_ignores_its_batch():
    ignores_its_batch(make_embedder("hashed"))


def test_hashed_is_the_same_in_every_process():
    rounded = np.round(1e6 * make_embedder("hashed")(ENDS)).astype("<i8")
    assert hashlib.sha256(rounded.tobytes()).hexdigest()[:12] == "2dd7e69d849e"


@pytest.mark.parametrize("name", ["hashd", "hf:", "bert"])
def test_an_unknown_embedder_is_refused(name):
    with pytest.raises(UsageError, match="no embedder"):
        make_embedder(name)


@pytest.mark.slow
def test_an_encoder():
    embed = make_embedder(f"hf:{MINILM}")
    tells_turns_apart(embed, 0.1)
    ignores_its_batch(embed)


@pytest.mark.slow
def test_a_causal_model_gives_its_last_state(tmp_path):
    import torch
    from transformers import AutoTokenizer, Qwen3Config, Qwen3Model

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MINILM, padding_side="left")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = Qwen3Model(Qwen3Config(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes))
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path)
    last = model(**tokenizer(ENDS[0], return_tensors="pt")).last_hidden_state[0, -1].detach()
    assert make_embedder(f"hf:{tmp_path}")([ENDS[0], PROMPT])[0] == pytest.approx(
        (last / last.norm()).numpy(), abs=1e-5
    )
