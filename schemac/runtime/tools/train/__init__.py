"""`fit`: in memory or streamed, in one process or in several."""
