"""Blocks and shards of the graph, the exchange of rows between them, and lookups."""
