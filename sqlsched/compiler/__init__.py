"""Every rewrite of users' SQL. Source text is the truth; it is compiled when it is needed.

Queries are parsed by DuckDB itself, so that what is checked here is exactly what it would run.
"""
