rule figure:
    """Draw one study."""
    input:
        study="results/studies/{study}.nc",
        stamp=jobs.stamp("figure"),
    output:
        pdf=report("results/figures/{study}.pdf", caption="../report/figure.rst", category="Figures"),
        panels="results/figures/{study}.json",
    log:
        "results/logs/figure_{study}.log",
    priority: jobs.priority
    group:
        jobs.group("figure")
    threads: jobs.threads("figure")
    resources:
        **NO_JOB_STEP,
        mem_mb=jobs.memory("figure"),
        runtime=jobs.minutes("figure"),
    params:
        task=jobs.task("figure"),
    shell:
        JOB


rule report:
    """Write the page and the table of claims."""
    input:
        studies=expand("results/studies/{study}.nc", study=plan.studies),
        panels=expand("results/figures/{study}.json", study=plan.studies),
        stamp=jobs.stamp("report"),
    output:
        page=report("results/report.html", caption="../report/page.rst", category="Report"),
        claims=[
            report(f"results/{name}", caption="../report/claims.rst", category="Report") for name in TABLES
        ],
    log:
        "results/logs/report.log",
    threads: jobs.threads("report")
    resources:
        **NO_JOB_STEP,
        mem_mb=jobs.memory("report"),
        runtime=jobs.minutes("report"),
    params:
        task=jobs.task("report"),
    shell:
        JOB
