"""The built-in games: the object types, the rooms built from them, the tasks set in those rooms, and their export."""
