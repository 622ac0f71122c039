"""Another revision as a source: its rows become Arrow files, pinned like downloads."""
