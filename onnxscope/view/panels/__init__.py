"""The timeline, and the tabs under the graph."""
