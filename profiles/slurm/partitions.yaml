# An example for `--slurm-partition-config`. Give your site's names and limits, and no `slurm_partition`.
# Each job goes to the partition that fits it most tightly, and only a job with a GPU goes to one with GPUs.
partitions:
  short:
    max_runtime: 30  # minutes
  long:
    max_runtime: 600
  gpu:
    max_runtime: 600
    max_gpu: 2
