"""The database: keys and teams that are made at run time, and the usage ledger.

Nothing here is imported without the `database` setting, and no request waits for it.
"""
