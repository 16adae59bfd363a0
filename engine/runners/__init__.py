"""Running a generator on slices: what is prepared for a series, and how a CPU and a GPU carry it out."""
