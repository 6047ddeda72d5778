"""The session, its workers and file systems, and moving arrays through Spark."""
