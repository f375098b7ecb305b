# For each study: sample -> train -> gather -> reference -> analyse -> figure. Then the report.
# The rules wire the files. `mfnode.pipeline` checks the config and gives each job its task and its price.


report: "workflow/report/workflow.rst"


include: "workflow/rules/config.smk"
include: "workflow/rules/common.smk"


rule all:
    default_target: True
    input:
        report="results/report.html",
    localrule: True


include: "workflow/rules/sample.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/reference.smk"
include: "workflow/rules/analyse.smk"
include: "workflow/rules/report.smk"
