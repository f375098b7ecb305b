rule reference:
    """Make the optima, flows, certificates and constants that a study needs. The output lists their files."""
    input:
        runs="results/runs/{study}/runs.json",
        stamp=jobs.stamp("reference"),
    output:
        references="results/references/{study}/references.json",
    log:
        "results/logs/reference_{study}.log",
    priority: jobs.priority
    group:
        jobs.group("reference")
    threads: jobs.threads("reference")
    resources:
        **NO_JOB_STEP,
        mem_mb=jobs.memory("reference"),
        runtime=jobs.minutes("reference"),
        gpu=jobs.gpus("reference"),
    params:
        task=jobs.task("reference"),
        brief=jobs.is_brief,
    shell:
        GPU_JOB
