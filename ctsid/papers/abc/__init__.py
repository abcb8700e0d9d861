"""Basic ABC, ABC-SMC and model choice as in Krishnanathan et al. (2015), and ABC-MCMC, for any simulator."""
