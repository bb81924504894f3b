"""Reading and writing files: what survives, where weights go, and what happens when something fails."""
