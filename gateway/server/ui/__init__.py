"""`/ui`: a token playground and the gateway's status. The page itself is in `static/`."""
