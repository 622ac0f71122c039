"""The benchmarks: each prepares a workload, races its contenders and yields Markdown."""
