"""The Python API. Each command is a function here, which works in the caller's SparkSession."""
