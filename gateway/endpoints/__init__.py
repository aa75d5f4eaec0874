"""One spec per client route. A spec owns everything that is particular to its API."""
