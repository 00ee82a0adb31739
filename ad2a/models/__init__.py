"""The networks, the baselines and the table of variants."""
