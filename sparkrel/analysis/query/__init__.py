"""SPARQL patterns over known and likely facts."""
