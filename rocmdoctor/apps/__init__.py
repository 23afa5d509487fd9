"""The applications that rocmdoctor knows, and how each chooses its GPUs. No I/O happens here."""
