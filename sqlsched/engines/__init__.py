"""Work orders in, staged Parquet out. Nothing here touches the catalog."""
