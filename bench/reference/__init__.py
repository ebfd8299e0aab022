"""Making inputs and checking outputs with pyarrow, so that bqferry is never its own judge.

These run as programs, in the environment of Google's client.
"""
