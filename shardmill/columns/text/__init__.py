"""Text to tokens: tokenizers, chats, pairs and tagged words."""
