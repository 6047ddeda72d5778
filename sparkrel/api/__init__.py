"""The Python API. Each verb takes sources as DataFrames or paths, and works in the caller's SparkSession.

Options are `spark`, `config` (a TOML file), `settings` (by dotted name), and the command's flags, such as `rank=64`.
"""
