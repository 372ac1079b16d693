"""The interface of all policies. To add a policy, start at `protocol.py`."""
