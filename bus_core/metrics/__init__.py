"""What the bus says about itself: Prometheus metrics, recent samples and the `!system` topics."""
