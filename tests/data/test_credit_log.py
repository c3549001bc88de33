from agentbench.data.credit_log import Credited, add_credit, read_credit


def test_the_first_and_the_latest_updates_are_kept_and_undone_ones_are_not(tmp_path):
    def add(update):
        turn = {
            "replies": ["\ud800\n"],
            "actions": [""],
            "rewards": [0.5],
            "advantages": [-1.0],
            "notes": {"v": [None]},
        }
        rows = [Credited(update=update, task="t", repeat=repeat, success=False, **turn) for repeat in range(2)]
        add_credit(tmp_path / "credit.jsonl", rows)
        found = list(read_credit(tmp_path / "credit.jsonl"))
        assert found[-2:] == rows
        return [row.update for row in found[::2]]

    assert [add(update) for update in range(1, 11)][-3:] == [[*range(1, 9)], [1, *range(3, 10)], [1, *range(4, 11)]]
    assert add(6) == [1, 4, 5, 6]
    (tmp_path / "credit.jsonl").write_text("{")
    assert add(7) == [7]
