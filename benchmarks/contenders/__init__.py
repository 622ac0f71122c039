"""What runs under the clock: a function of a job, in a process of its own.

A module here is imported both in shardmill's environment and in the peers', so each function
imports its own library, and does so before its clock starts.
"""
