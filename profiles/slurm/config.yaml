executor: slurm
jobs: 50
cores: 64  # the most that one job may ask for
retries: 2  # a retry resumes, and asks for more memory and time
keep-going: true
latency-wait: 30

# A site may have to set these:
slurm-no-account: true  # remove it if you give an account
# default-resources:
#   slurm_account: my_project
#   slurm_partition: my_partition
# set-resources:  # a stage that needs another partition
#   train:
#     slurm_partition: my_long_partition
# slurm-partition-config: profiles/slurm/partitions.yaml  # or choose each job's partition by its time and GPUs
# resources:
#   gpu: 4  # GPUs in use at once; each job that trains then asks for one
# slurm-status-command: squeue  # only where `sacct` is installed but accounting is off
