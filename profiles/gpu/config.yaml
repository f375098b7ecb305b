# A workstation with one GPU: one job at a time uses it, with the others beside it on the CPU.
# With more GPUs, add `--resources gpu=4`. Each job then takes one of its own.
cores: all
resources:
  gpu: 1
