"""The Jinja templates, installed as `schemac.templates`."""
