"""From a problem and a budget to a config: measure, choose the regimes, size each study, and say why."""
