"""Studies that ask the workflow for one feature and nothing else. features.py times their jobs."""

from mfnode import Need, Study
from mfnode.measures.distances import wasserstein


class Timed(Study):
    least_replicates = 1

    def prepared(self, spec):
        return spec  # with the seed that the command is given


class Optimum(Timed):
    def needs(self, spec, shape):
        return {"optimum": Need("optimum", spec)}

    def analyse(self, spec, files, found):
        found.value("cost", "optimum", "cost", files["optimum"]["cost_train"].item())


class Certify(Timed):
    def needs(self, spec, shape):
        return {"certificate": Need("certificate", spec, {"run": Need("run", spec)})}

    def analyse(self, spec, files, found):
        found.value("virial", "mean", "virial", float(files["certificate"]["virial"].mean()))


class Distance(Timed):
    other: dict
    """The keys in which the second run differs."""

    def needs(self, spec, shape):
        return {"a": Need("run", spec), "b": Need("run", spec.changed(self.other))}

    def analyse(self, spec, files, found):
        found.value("w2t", "mean", "W₂ᵀ", float(wasserstein(files["a"], files["b"]).mean()))
