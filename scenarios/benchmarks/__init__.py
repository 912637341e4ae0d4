"""Hosepipe beside its peers. Run `python -m scenarios.benchmarks --help` from the repository root."""
