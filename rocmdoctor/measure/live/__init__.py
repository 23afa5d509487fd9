"""`check --live`: tries the real program, and compares what happens with the prediction."""
