"""One module a DVC stage: read the inputs, call the library, write the outputs."""

from induda.startup import spare_the_collector

spare_the_collector()  # here, because it must come before a stage's own imports
