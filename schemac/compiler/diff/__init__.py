"""`schemac diff`: what a change of schema does to checkpoints and stored records."""
