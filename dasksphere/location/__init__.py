"""Chang's robust inference: rank tests, M-estimators and registration."""
