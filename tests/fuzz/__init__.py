"""Fuzz targets for the parsers that this project wrote. `make fuzz` runs them.

Each target is a module with `SEEDS`, `WORDS` for the fuzzer to splice in, and `check(data)`.
That returns whether the parser accepted the input, and raises if the parser is at fault.
A target only parses: it opens no connection and runs no command.
"""

TARGETS = ("wire", "json_requests", "cron", "database_urls", "spans", "job_files", "importers")
