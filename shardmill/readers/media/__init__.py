"""Images and audio, and their annotations."""
