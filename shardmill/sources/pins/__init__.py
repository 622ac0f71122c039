"""From one sources.lock to the next."""
