"""Reading upstream's files of products and instructions, and tables of title nouns."""
