"""Peers, the other robots that run this filter: their registry and separation constraints."""
