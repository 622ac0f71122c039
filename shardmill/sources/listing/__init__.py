"""Which files the entries of params.yaml stand for."""
