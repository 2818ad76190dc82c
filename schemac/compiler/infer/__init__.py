"""`schemac infer`: a JSON Schema from documents."""
