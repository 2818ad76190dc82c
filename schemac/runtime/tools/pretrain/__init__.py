"""Learning without labels, and what that gives: anomalies and similar records."""
