"""The child process of `run_dvc`."""

import sys

from induda.console import faults_as_messages
from induda.processes import end_with_owner
from induda.project.dvc import reproduce_here
from induda.startup import tune_process

if __name__ == "__main__":
    end_with_owner()
    tune_process()
    with faults_as_messages():
        reproduce_here(*sys.argv[1:])
