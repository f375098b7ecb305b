rule sample:
    """Draw the data of a study's runs. The output lists their files."""
    input:
        stamp=jobs.stamp("sample"),
    output:
        data="results/data/{study}.json",
    log:
        "results/logs/sample_{study}.log",
    priority: jobs.priority
    group:
        jobs.group("sample")
    threads: jobs.threads("sample")
    resources:
        **NO_JOB_STEP,
        mem_mb=jobs.memory("sample"),
        runtime=jobs.minutes("sample"),
    params:
        task=jobs.task("sample"),
    shell:
        JOB
