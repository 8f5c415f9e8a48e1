"""Shape spaces: pre-shapes, distances and generalised Procrustes analysis."""
