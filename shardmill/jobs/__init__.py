"""How a step's jobs run: threads, retries, progress and the files they exchange."""
