"""The method itself, as functions of tensors that know nothing of files, DVC or Prefect."""
