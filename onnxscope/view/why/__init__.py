"""The answer to "Why?" on screen: a chain of elements, and its way through the graph."""
