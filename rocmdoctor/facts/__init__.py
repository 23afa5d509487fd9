"""What was read from a machine and a program, as plain values that a snapshot can hold."""
