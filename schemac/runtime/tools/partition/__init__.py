"""Groups, joins and label tables for data that is larger than memory."""
