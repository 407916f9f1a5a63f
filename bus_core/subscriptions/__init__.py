"""Subscriptions: the log as a work queue, with leases, acks and dead letters."""
