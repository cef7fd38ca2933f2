"""Parquet stores and the catalog that lists their files.

Times are Unix seconds: whole for event time, fractional for the clock. Ranges are left-closed.
"""
