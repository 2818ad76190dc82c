"""Arrow tables and Parquet files. Imported only when there is one to read."""
