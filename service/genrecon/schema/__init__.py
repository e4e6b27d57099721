"""The wire contract: requests, jobs, results, manifests and limits."""
