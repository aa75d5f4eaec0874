"""The APIs of clients and backends, and the translations between them. Nothing here does I/O.

Each API has a folder, in which the same names do the same jobs:

    relay.py        both sides speak it: bytes pass, and are only watched
    client.py       a client speaks it: request_reader in, answer_writer and stream_writer out
    translator.py   a backend speaks it: request_writer out, answer_reader in

Readers and writers meet in the neutral form of `core/chat.py` and `core/events.py`.
"""
