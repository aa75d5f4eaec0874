"""Token Gateway. `gateway.tokens` is the only public import."""
