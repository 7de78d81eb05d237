"""The tabs under the graph. Each is a table, and only the open one is computed."""
