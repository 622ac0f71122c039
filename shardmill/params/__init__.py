"""Every model of params.yaml, and its one parser."""
