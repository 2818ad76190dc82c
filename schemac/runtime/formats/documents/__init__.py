"""Reading JSON, YAML and XML documents."""

FORMATS = "json", "yaml", "xml", "parquet", "csv"
