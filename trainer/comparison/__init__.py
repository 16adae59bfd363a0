"""The paper's comparisons and ablations."""
