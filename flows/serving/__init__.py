"""`shardmill serve`: the Prefect server, its UI and a schedule."""
