"""Every public function, through every interface: `python -m benchmarks.survey --help`."""
