"""Questions about a cohort: tests, regression, clusters and atypical samples."""
