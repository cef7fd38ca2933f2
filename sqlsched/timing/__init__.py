"""Schedules and windows. Pure: no I/O, and `now` is an argument. Times are Unix seconds."""
