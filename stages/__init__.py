"""One module a DVC stage: read the inputs, call the library, write the outputs."""
