"""The thread pool, transfer loops and trace recorder. Nothing here knows the API."""
