"""Which source counts a prompt, the cache of its answers, and trust in local counts."""
