"""How a stage's steps run: threads, retries, progress and the files they exchange."""
