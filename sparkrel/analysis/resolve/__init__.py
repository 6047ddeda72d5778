"""Entity resolution: which entities are duplicates."""
