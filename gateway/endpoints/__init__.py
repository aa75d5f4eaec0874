"""One spec per client route: how its request is read, and in which dialect it is answered."""
