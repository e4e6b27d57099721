"""Jobs in Redis, in RQ's layout: the API's side (`store`), a worker's side (`leases`), and their ledger."""
