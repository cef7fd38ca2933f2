"""CREATE, ALTER and DROP: each is checked in full, and changes all or nothing."""
