def scores_of(scorer, *arrays):
    """What one of the metrics gives for a single batch."""
    scorer.add(*arrays)
    return scorer.scores()
