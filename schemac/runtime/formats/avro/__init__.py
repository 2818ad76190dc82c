"""Reading and writing Avro."""

FORMATS = (
    *("container", "single-object", "confluent", "raw"),
    *("json", "avro-json", "plain-json", "connect-json", "parquet", "csv"),
)
