"""Rules that say which elements of its operands one element of a result was made from.

An operator declares one with `op(terms=...)`. A rule reads only those elements, and returns None
for a case that it does not cover.
"""
