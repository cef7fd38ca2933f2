"""Log files into stores: every record once, as a row or as a reject."""
