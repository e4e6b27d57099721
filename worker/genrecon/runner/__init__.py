"""The resident worker: `loop` drives the engine, and `bridge` does all the talking to Redis beside it."""
