"""Other uses of a stored run: neighbours, duplicates, types, clusters, new entities, joined queries, a report."""
