"""Looking after published revisions: verifying, repairing and removing."""
