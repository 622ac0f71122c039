"""shardmill beside its peers. Run `python -m benchmarks --help`; see docs/benchmarks.md."""
