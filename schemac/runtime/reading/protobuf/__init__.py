"""Reading and writing Protobuf."""
