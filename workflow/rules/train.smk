rule train:
    """Train one part of a study: some short runs, or some of the replicates of a long one."""
    input:
        data="results/data/{study}.json",
        stamp=jobs.stamp("train"),
    output:
        part="results/runs/{study}/part-{part}.json",
    log:
        "results/logs/train_{study}_{part}.log",
    priority: jobs.priority
    group:
        jobs.group("train")
    threads: jobs.threads("train")
    resources:
        **NO_JOB_STEP,
        mem_mb=jobs.memory("train"),
        runtime=jobs.minutes("train"),
        gpu=jobs.gpus("train"),
    params:
        task=jobs.task("train"),
        brief=jobs.is_brief,
    shell:
        GPU_JOB


rule gather:
    """Join the parts. The output lists the study's run files, which lie beside it."""
    input:
        parts=jobs.parts,
        data="results/data/{study}.json",
        stamp=jobs.stamp("gather"),
    output:
        runs="results/runs/{study}/runs.json",
    log:
        "results/logs/gather_{study}.log",
    priority: jobs.priority
    group:
        jobs.group("gather")
    threads: jobs.threads("gather")
    resources:
        **NO_JOB_STEP,
        mem_mb=jobs.memory("gather"),
        runtime=jobs.minutes("gather"),
    params:
        task=jobs.task("gather"),
    shell:
        JOB


rule run_file:
    """Let a target, or a rule of your own, name one run file."""
    input:
        runs="results/runs/{study}/runs.json",
    output:
        run=update("results/runs/{study}/{level}.nc"),
    localrule: True
    shell:
        "grep -qF '\"'{wildcards.level:q}'.nc\"' {input.runs:q} || {{ echo {input.runs:q} lists no such run >&2; exit 1; }}"
