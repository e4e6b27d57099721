"""The resident worker: `loop` drives the engine, and `courier` does all the talking to Redis beside it."""
