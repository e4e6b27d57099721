"""The networks, their fast passes, and the folders that hold them."""
