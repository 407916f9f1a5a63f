"""What the bus says about itself: counters, recent samples and the `!system` topics."""
