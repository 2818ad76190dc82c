"""Compiles Protobuf and Avro schemas to PyTorch. Its interface is the command line."""
