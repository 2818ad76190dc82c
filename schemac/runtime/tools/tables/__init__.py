"""Tables of labels and cutoffs, joined to the examples by key."""
