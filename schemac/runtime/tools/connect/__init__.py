"""Data in other systems: URLs, Arrow and Parquet, and Spark."""
