"""The best entities by latent score: exact top-k, and the index."""
