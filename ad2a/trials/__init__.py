"""From a configuration to its trials and jobs, and what a worker does with a job."""
