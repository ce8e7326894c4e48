"""One module a DVC stage: read the inputs, call the library, write the outputs."""

import os

from induda.project.dvc import bind_to_dvc
from induda.startup import tune_process

# Here, because these must come before a stage's own imports
tune_process()
if "DVC_STAGE" in os.environ:
    bind_to_dvc()
