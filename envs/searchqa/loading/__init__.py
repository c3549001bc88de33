"""Reading files of questions, whether they are published benchmarks or a user's own."""
