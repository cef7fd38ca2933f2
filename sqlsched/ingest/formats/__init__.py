"""Log formats: each turns whole lines of UTF-8 into columns and rejects."""
