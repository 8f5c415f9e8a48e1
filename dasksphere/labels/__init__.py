"""Labels: cohorts, results and their saved form, on xarray."""
