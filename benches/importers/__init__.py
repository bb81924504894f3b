"""Which models get through which importers, raw and simplified: `python -m benches.importers [MODEL...]`."""
