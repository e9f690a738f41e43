"""The rcrl reward server."""
