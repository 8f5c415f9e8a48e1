"""Passes over chunked data: graphs, planning and solvers. No labels and no statistics."""
