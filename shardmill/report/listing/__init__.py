"""The rows that `shardmill rows` lists, and the forms in which it prints or writes them."""
