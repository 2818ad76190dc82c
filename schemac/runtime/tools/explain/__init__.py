"""Looking into data and models: statistics, drift, importance and explanations."""
