"""Strings: a row for each frequent value, and hashed words and trigrams for all."""
