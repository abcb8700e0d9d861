"""The samplers of Krishnanathan et al. (2015): basic ABC, ABC-SMC and model choice, for any simulator."""
