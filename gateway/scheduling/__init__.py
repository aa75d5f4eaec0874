"""When a request starts, and on which replica. docs/scheduling.md describes it for users.

`scheduler.py` is the way in. It holds requests in a `fair_queue.py` while no replica can take them, and
`policy.py` picks the replica. Both read each replica's `replica_state.py`, which is kept from this process's
own requests, from other processes' (`peers.py`), and from the engine (`load_reports.py`, `kv_events.py`).
"""
