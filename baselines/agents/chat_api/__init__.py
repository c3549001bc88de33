"""The parts of the `openai:` agent: its connection, the reading of responses, and the test for clipped prompts."""
