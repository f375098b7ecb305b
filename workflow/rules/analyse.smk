rule analyse:
    """Reduce a study's runs and references to errors, estimates and verdicts."""
    input:
        runs="results/runs/{study}/runs.json",
        references="results/references/{study}/references.json",
        stamp=jobs.stamp("analyse"),
    output:
        study="results/studies/{study}.nc",
    log:
        "results/logs/analyse_{study}.log",
    priority: jobs.priority
    group:
        jobs.group("analyse")
    threads: jobs.threads("analyse")
    resources:
        **NO_JOB_STEP,
        mem_mb=jobs.memory("analyse"),
        runtime=jobs.minutes("analyse"),
    params:
        task=jobs.task("analyse"),
    shell:
        JOB
