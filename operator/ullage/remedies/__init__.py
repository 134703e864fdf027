"""One setting changed after a memory failure, within what the user declared. No I/O."""
