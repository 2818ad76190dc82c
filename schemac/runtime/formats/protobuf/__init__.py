"""Reading and writing Protobuf."""

FORMATS = (
    *("delimited", "single", "tfrecord", "json", "text", "parquet", "csv"),
    *("confluent", "confluent-java", "confluent-python"),
)
