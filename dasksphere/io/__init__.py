"""From the files people have to labelled arrays, and from results back to files."""
