"""Reading and writing Protobuf."""

FORMATS = "delimited", "single", "tfrecord", "confluent", "json", "text", "parquet"
