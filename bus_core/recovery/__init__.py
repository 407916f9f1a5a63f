"""Damage, backups and the ways back from them."""
