"""From a finished build to a tagged revision."""
