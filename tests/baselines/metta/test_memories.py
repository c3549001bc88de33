import numpy as np
import pytest

pytestmark = pytest.mark.slow

VARIANTS = [
    ("metta", {}),
    ("metta", {"inner": "linear"}),
    ("metta", {"online": False}),
    ("metta", {"summaries": "average", "blend": 0.3}),
    ("metta", {"summaries": "none", "raw_state": False}),
    ("rl2", {}),
    ("transformer", {}),
    ("memoryless", {}),
]
LENGTHS = ([4, 8, 2, 5], [7, 2, 3, 3], [2, 2, 2, 2])


def trials(torch, lengths=LENGTHS):
    """Random tokens, padding included, for attempts of these lengths."""
    from agentbench.baselines.metta.memories import TokenLayout

    columns = np.arange(max(map(sum, lengths)))
    present = np.array([columns < sum(each) for each in lengths])
    layout = TokenLayout(present, last=np.array([np.isin(columns + 1, np.cumsum(each)) for each in lengths]))
    return torch.tensor(np.random.default_rng(0).normal(size=(*layout.last.shape, 8))), layout


def inner_problem(torch, sizes, steps, heads=2, sequences=2):
    from agentbench.baselines.metta.ttt import Projections

    def draw(*shape):
        return torch.tensor(random.normal(size=shape))

    random = np.random.default_rng(0)
    weights = [draw(heads, a, b) for a, b in zip(sizes, sizes[1:], strict=False)]  # noqa: RUF007
    views = (draw(heads, sequences, steps, sizes[0]) for _ in range(3))
    return weights, Projections(*views, draw(heads, sequences, steps, 1).sigmoid() / 4)


def by_autograd(torch, weights, views, chunk):
    """Equation 3 and appendix B.2 of the paper, literally, for one head and sequence."""

    def model(weights, u):
        hidden = u @ weights[0]
        hidden = torch.nn.functional.gelu(hidden) @ weights[1] if len(weights) == 2 else hidden
        return u + (hidden - hidden.mean()) / (hidden.var(correction=0) + 1e-5).sqrt()

    outputs = []
    for t, (query, key, value, eta) in enumerate(zip(*views, strict=True)):
        if t % chunk == 0:
            first = [each.detach().requires_grad_() for each in weights]
        gradients = torch.autograd.grad((model(first, key) - value).square().sum() / 2, first)
        weights = [weight - eta * gradient for weight, gradient in zip(weights, gradients, strict=True)]
        outputs.append(model(weights, query))
    return torch.stack(outputs)


@pytest.mark.parametrize("sizes", [(4, 16, 4), (4, 4)])
@pytest.mark.parametrize(("steps", "chunk"), [(1, 4), (8, 4), (11, 4), (5, 1), (5, 64)])
def test_chunks_steps_and_autograd_agree(torch, sizes, steps, chunk):
    from agentbench.baselines.metta import ttt

    weights, views = inner_problem(torch, sizes, steps)
    chunked, current, stepped = (
        ttt.ttt_chunked(weights, views, chunk),
        [w[:, None].repeat(1, 2, 1, 1) for w in weights],
        [],
    )
    for t in range(steps):
        if t % chunk == 0:
            first = [each.clone() for each in current]
        stepped.append(ttt.ttt_step(first, current, ttt.Projections(*(view[:, :, t : t + 1] for view in views))))
    assert (torch.cat(stepped, 2) - chunked).abs().max() < 1e-11
    for head, sequence in np.ndindex(2, 2):
        literal = by_autograd(torch, [w[head] for w in weights], [view[head, sequence] for view in views], chunk)
        assert (literal - chunked[head, sequence]).abs().max() < 1e-11
    assert steps == 1 or (ttt.ttt_chunked(weights, views, 2) - chunked).abs().max() > 1e-3


@pytest.mark.parametrize("sizes", [(3, 4, 3), (3, 3)])
def test_gradients_pass_through_the_inner_update(torch, sizes):
    from agentbench.baselines.metta import ttt

    weights, views = inner_problem(torch, sizes, 5, heads=1, sequences=1)
    inputs = [each.requires_grad_() for each in (*views, *weights)]
    assert torch.autograd.gradcheck(lambda *all_: ttt.ttt_chunked(all_[4:], ttt.Projections(*all_[:4]), 2), inputs)
    assert all(each.any() for each in torch.autograd.grad(ttt.ttt_chunked(weights, views, 2)[0, 0, -1, 0], inputs))


@pytest.mark.parametrize(("method", "shape"), VARIANTS)
def test_acting_and_training_give_the_same_outputs(torch, policy, device, method, shape):
    made, (tokens, layout) = policy(method, **shape).double().to(device), trials(torch)
    tokens, rows = tokens.to(device), np.arange(3)
    with torch.no_grad():
        whole, state = made(tokens, layout), made.memory.initial_state(3)
        for column in range(tokens.shape[1]):
            going = layout.present[rows, column].nonzero()[0]
            rows, state = rows[going], state.select(going)
            found = made.step(state, tokens[rows, column], layout.last[rows, column])
            assert (found - whole[rows, column]).abs().max() < 1e-10


@pytest.mark.parametrize(("method", "shape"), VARIANTS)
def test_a_token_reaches_only_what_its_memory_should_carry_it_to(torch, policy, method, shape):
    made, (tokens, layout) = policy(method, **shape).double(), trials(torch)

    def reached(row, column):
        changed = tokens.clone()
        changed[row, column] += 1
        moved = (made(changed, layout) - made(tokens, layout)).abs().amax(-1).detach().numpy() > 1e-12
        assert not np.delete(moved & layout.present, row, 0).any()
        return np.flatnonzero(moved[row] & layout.present[row]).tolist()

    # The first trial's second attempt is the tokens 4 to 11.
    within = [*range(6, 12)] if method != "memoryless" and shape.get("online", True) else [6]
    later = [*range(12, 19)] if method != "memoryless" and shape.get("summaries") != "none" else []
    assert reached(0, 6) == within + (later if len(within) > 1 else [])
    assert reached(0, 11) == [11, *later]
    assert reached(2, 8) == []


def test_the_order_of_summaries_matters_to_the_average_alone(torch, policy):
    tokens, layout = trials(torch, [[4, 4, 4, 4]])
    swapped = tokens[:, np.r_[8:12, 0:8, 12:16]]
    for summaries, matters in (("attention", False), ("average", True)):
        made = policy(summaries=summaries).double()
        assert ((made(tokens, layout) - made(swapped, layout))[0, 12:].abs().max() > 1e-10) == matters


def test_the_average_follows_the_papers_equations(torch, policy):
    across = policy(summaries="average", blend=0.3).double().memory.across
    hidden, summaries = (torch.tensor(np.random.default_rng(seed).normal(size=(1, 3, 8))) for seed in range(2))
    (h, s), found = (
        (across.norm(each)[0] for each in (hidden, summaries)),
        across(hidden, summaries, torch.arange(3)[None]),
    )
    expected = [h[0], 0.3 * s[0] + 0.7 * h[1], 0.3 * (0.3 * s[0] + 0.7 * s[1]) + 0.7 * h[2]]
    assert torch.allclose(found[0], torch.stack(expected))


def test_fast_state_does_not_grow_with_steps_and_the_transformers_does(torch, policy):
    for method, grows in (("metta", False), ("rl2", False), ("transformer", True)):
        made, sizes = policy(method), []
        state = made.memory.initial_state(1)
        with torch.no_grad():
            for _ in range(140):
                made.step(state, torch.ones(1, 8), np.zeros(1, bool))
                sizes.append(state.nbytes)
        assert (sizes[-1] > 2 * sizes[0]) if grows else (len(set(sizes)) == 1)


@pytest.mark.parametrize(("summaries", "numbers"), [("attention", 2 * 8), ("average", 0), ("none", 0)])
def test_an_attempt_adds_one_key_and_value_at_most(torch, policy, summaries, numbers):
    made, sizes = policy(summaries=summaries), []
    state = made.memory.initial_state(1)
    with torch.no_grad():
        for _ in range(4):
            made.step(state, torch.ones(1, 8), np.ones(1, bool))
            sizes.append(state.nbytes)
    assert np.diff(sizes).tolist() == [4 * numbers] * 3
