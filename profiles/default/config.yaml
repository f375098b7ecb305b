# Snakemake applies this over any other profile, so it holds no cores or resources.
# Each job locks its own files and publishes them by rename, so a killed run needs no unlocking.
rerun-incomplete: true
nolock: true
scheduler: greedy
