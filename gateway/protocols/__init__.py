"""The APIs of clients and backends, and the translations between them. Nothing here does I/O.

Each API has a folder, and the same file names recur in them:

    relay.py        the client and the backend both speak it, so answers are inspected but not changed
    client.py       only the client speaks it: request_reader, then answer_writer or stream_writer
    translator.py   only the backend speaks it: request_writer, then answer_reader
    repairs.py      what to change when one of its models refuses a request

Readers produce, and writers consume, the neutral form in `core/chat.py` and `core/events.py`.
"""
